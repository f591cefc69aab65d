"""Users' own data: importing, storing and inspecting it."""
