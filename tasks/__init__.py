"""The `Task` interface, and one file for each task. A task joins its data, its model and its reports."""
