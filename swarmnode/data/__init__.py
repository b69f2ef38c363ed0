"""Imports task files (CSV, JSON, Parquet, Hugging Face data sets) into the stored row format."""
