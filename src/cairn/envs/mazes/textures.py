"""Names of textures in Freedoom 2, the game data that ViZDoom ships."""

FLOOR_TEXTURE = "FLOOR0_1"
CEILING_TEXTURE = "CEIL3_5"

# Opaque, still, as tall as a wall, and picked to lie far apart in color and layout.
WALL_TEXTURES = (
    "A-CAMO4", "A-REDROK", "A-VINES", "AQLITE01", "AQLITE07", "AQLITE09", "AQLITE12",
    "AQLITE13", "AQLITE15", "AQLITE21", "AQPIPE13", "AQSECT03", "AQSECT07", "AQSECT09",
    "BRICK1", "BRICKLIT", "CARLRT2", "CEMENT2", "CEMENT4", "CEMENT8", "CEMPOIS",
    "COMPSTA1", "CRACKLE4", "DLEVSIGN", "DOC1", "ICKWALL4", "LITE96", "LITEYEL3",
    "MARBGRAY", "METAL6", "METAL7", "MODWALL3", "P-SKY1", "P-SKY3", "PIPEWAL2",
    "SHAWN03", "SILVER2", "SKINMET1", "SKINTEK1", "SKSNAKE1", "SKSNAKE4", "SKULWALL",
    "SLIME8", "SMSTONE6", "SP_ROCK1", "STONEW5", "STWALL", "TANROCK8", "YELMETAL",
)  # fmt: skip
