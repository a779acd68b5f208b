"""The run folder: what it holds, and how it is written without ever being half there."""
