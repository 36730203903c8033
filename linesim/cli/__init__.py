"""The command-line interface: each command parses its arguments, calls the library and prints.

Imports inside functions exist only to save start-up time: `app` imports every command module, so
a top-level import of NumPy, SQLAlchemy or pydantic would slow down `--help` and every service.
Commands that start a line validate the settings before those imports, to report errors at once.

A command function's docstring is its help text, and its parameter names are its flags.
"""
