"""What can be opened as a Doom environment."""

BUILT_IN = {
    "doom-maze": "A textured Doom maze of 6 by 6 chambers, its goal in the far corner",
    "doom-maze-large": "A textured Doom maze of 10 by 10 chambers, its goal in the far corner",
    "my-way-home": "ViZDoom's My Way Home, always starting in the room farthest from the goal",
}
FILE_SUFFIXES = (".wad", ".cfg", ".txt")

GENERATED_MAZES = {"doom-maze": (6, 4), "doom-maze-large": (10, 130)}
"""Size and seed. The seeds were picked for how far a random policy gets."""
