"""The changes of coordinates that can make a target easy to sample, in the order in which they are tried."""

from pymc_razor.numerics.integration.straightenings import for_bends, for_funnels, for_ridges, for_wide_mouths
from pymc_razor.numerics.integration.stretches import for_long_tails, for_scales, for_seen_tails

BEFORE_SAMPLING = [for_scales, for_funnels, for_bends, for_ridges, for_long_tails]
"""Each of these may give a change, from the coordinates that the earlier ones have left.

Someone else's chains are not straightened or shortened, for that would only hide what they have missed.
"""
AFTER_SAMPLING = [for_wide_mouths, for_seen_tails]
"""The first of these that gives a change makes the estimate start again, once."""
