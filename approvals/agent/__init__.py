"""The agent loop: requests model responses, passes their calls through the gate, executes them and handles errors."""
