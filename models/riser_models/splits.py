# TRANSITIONAL file: an old import path, kept until its users have moved.
from riser_models.labelling.holdout import Part as Part
from riser_models.labelling.holdout import hashed as hashed
from riser_models.labelling.holdout import part_of as part_of

__all__ = ["Part", "hashed", "part_of"]
