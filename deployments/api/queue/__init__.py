"""The service's runs: admitting, recording, starting and following them."""
