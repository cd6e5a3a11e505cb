"""The one loop, its planner and its rigs."""
