"""The method `cairn`: build a landmark graph, return to its frontier, and explore from there."""
