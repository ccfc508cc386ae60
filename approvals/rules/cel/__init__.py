"""An interpreter of the Common Expression Language for JSON data, with a limit on the cost of an evaluation."""
