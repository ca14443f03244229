"""The registry of bonuses, by method name."""

from cairn.bonuses.base import Bonus
from cairn.bonuses.bottleneck import Bottleneck
from cairn.bonuses.count import CountBonus
from cairn.bonuses.disagreement import Disagreement
from cairn.bonuses.e3b import E3B
from cairn.bonuses.ecr import ECR
from cairn.bonuses.ecr_map import MapECR
from cairn.bonuses.ecr_persistent import PersistentECR
from cairn.bonuses.etd import ETD
from cairn.bonuses.icm import ICM
from cairn.bonuses.noveld import NovelD
from cairn.bonuses.pseudo_count import PseudoCountBonus
from cairn.bonuses.rnd import RND
from cairn.core.errors import InputError
from cairn.core.objects import load_object

BONUSES: dict[str, tuple[type[Bonus], str]] = {
    "count": (CountBonus, "Rewards low visit counts, by SimHash or in a table"),
    "pseudo-count": (PseudoCountBonus, "Rewards low pseudo-counts from a density model"),
    "icm": (ICM, "Rewards the prediction error of a forward model"),
    "rnd": (RND, "Rewards the error in predicting a random network's output"),
    "disagreement": (Disagreement, "Rewards the variance of an ensemble of forward models"),
    "ecr": (ECR, "Rewards states several steps away from the episodic memory"),
    "ecr-persistent": (PersistentECR, "ECR with one memory for the whole run"),
    "ecr-map": (MapECR, "ECR whose memory is a graph; rewards each new landmark"),
    "bottleneck": (Bottleneck, "Rewards novelty that is relevant to the task's return"),
    "e3b": (E3B, "Rewards features outside the episode's covariance ellipse"),
    "etd": (ETD, "Rewards a large learned temporal distance from the episode's memory"),
    "noveld": (NovelD, "Rewards an increase in RND novelty, once per episode and observation"),
}


def find_bonus(bonus: str | type[Bonus]) -> type[Bonus]:
    """Return the class for a key of BONUSES, or for a user's class or its `module:Class`."""
    if not isinstance(bonus, str):
        name, bonus_class = getattr(bonus, "__name__", repr(bonus)), bonus
    elif bonus in BONUSES:
        return BONUSES[bonus][0]
    elif ":" in bonus:
        name, bonus_class = bonus, load_object("method", bonus)
    else:
        known_names = ", ".join(BONUSES)
        raise InputError(f"Unknown bonus {bonus!r}. Give module:Class, or one of: {known_names}.")
    if not (isinstance(bonus_class, type) and issubclass(bonus_class, Bonus)):
        raise InputError(f"{name} is not a bonus. Make it a subclass of cairn.Bonus.")
    if bonus_class.reward is Bonus.reward:
        raise InputError(f"{name} has no `reward` method. Give it one.")
    return bonus_class
