"""Seeded random joins, each as a call of Keyweld and as DuckDB's SQL."""
