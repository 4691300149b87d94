"""A run on disk or in S3."""
