"""What each `network.kind` needs from the rest of the program. `models.registry` builds them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkTraits:
    """The properties of a network kind.

    Attributes:
        outlines_lesions: It trains on masks, and reads the presence of a tumor from its map.
        has_encoder: It is built on `network.encoder`.
        has_frozen_features: Its encoder never trains, so features are computed once and cached.
    """

    outlines_lesions: bool = False
    has_encoder: bool = True
    has_frozen_features: bool = False


NETWORK_TRAITS = {
    "lesion": NetworkTraits(outlines_lesions=True),
    "classifier": NetworkTraits(),
    "cnn": NetworkTraits(has_encoder=False),
    "features": NetworkTraits(has_frozen_features=True),
}
