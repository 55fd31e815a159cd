"""Generated torch programs, and an oracle that runs them before and after the tool."""
