"""The REST API's routes.

FastAPI derives /openapi.json from the names of the schema classes and of the route parameters, and
each operationId from the route's `name`, which defaults to the function's name.
"""
