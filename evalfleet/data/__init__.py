"""What a run reads: users' files, public datasets and a model's weights."""
