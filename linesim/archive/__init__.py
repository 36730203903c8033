"""The SQL database of runs, coverage, defects and events. No other package imports SQLAlchemy."""
