"""Inferring the MR sequence of a series from its description and acquisition parameters."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache

from tumorscope.core.sequences import MrSequence

LOCALIZER = "a localizer"
_SUBTRACTION = "a subtraction"
_PROJECTION = "a projection"
_DERIVED_MAP = "a derived map"
_DIFFUSION = "diffusion"
_PERFUSION = "perfusion or functional"
_PROTON_DENSITY = "proton density"

T1_PATTERN = (
    r"t1(?:wi?)?(?:n|c|ce|gd)?|mp ?2?rage|(?:ir)?f?spgr|bravo|tfl(?:3d)?|unit1|vibe|thrive|lava"
)
FLAIR_PATTERN = r"flair|t2f|dark[ -]?fluid|da[ -]fl"
T2_PATTERN = r"t2(?:wi?)?|ciss|fiesta"
# The first match decides.
UNSUITABLE_PATTERNS = {
    LOCALIZER: r"locali[sz](?:er|ador|zatore)|loc|(?:aa ?head ?)?scout|survey|3[ -]?pl(?:ane)?"
    r"|calibration|reperage",
    _SUBTRACTION: r"sub(?![ -]?\d|-)|subtr(?:act(?:ion|ed)?|aktion)?|soustraction|sustraccion",
    _PROJECTION: r"m(?:in)?ip",
    _DERIVED_MAP: r"t[12] ?map|b[01] ?map|field ?map|r?cb[fv]|mtt|ttp|screen ?save",
    _DIFFUSION: r"dwi|dti|adc|diff(?:usion)?|difusion|tracew?|b ?1000",
    "susceptibility": r"swi|swan|t2 ?star(?:w)?|t2 ?\*|hemo|t2 ?gre|venbold",
    "angiography": r"tof|mra|mrv|angio",
    _PERFUSION: r"p?c?asl|dsc|pwi|perf(?:usion)?|bold|fmri",
}
_OTHER_PATTERNS = UNSUITABLE_PATTERNS | {
    "FLAIR": FLAIR_PATTERN,
    "T2": T2_PATTERN,
    _PROTON_DENSITY: r"pdw?",
}
AGENT_PATTERN = (
    r"gd|gad|gado[a-z]*|gadavist|dotarem|clariscan|artirem|dotagraf|magnevist|magnescope|omniscan"
    r"|multi ?hance|pro ?hance|optimark|elucirem|vueway|pixxoscan|cyclolux"
    r"|[ck]ontrast[a-z]*|c?km|mdc|cte|ce|inj(?:ection|ecte)?|enh(?:anced?)?"
)
NEGATION_PATTERN = r"pre|non?|without|w ?/ ?o|wo|sans|avant|ohne|vor|sin|sem|senza|zonder|utan|bez"
# What follows "pre" or "post" where it does not refer to the injection.
_NOT_INJECTION = (
    r"(?![ -]*(?:op|surg|treat|tx|rt|radi|resec|biop|fossa|process|scan|sat)[a-z]*(?![a-z]))"
)
_CONTRAST = (
    rf"{AGENT_PATTERN}|(?:post|pos|pst){_NOT_INJECTION}|post(?:{AGENT_PATTERN}|con)"
    r"|(?:c ?/ ?c)|(?<=t1 )c(?!-)|(?<=t1w )c(?!-)|c ?\+"
)
_NO_CONTRAST = (
    rf"(?:{NEGATION_PATTERN})[ -]*(?:iv[ -]*)?(?:{AGENT_PATTERN}|con|c)"
    rf"(?:[ -]+(?:{AGENT_PATTERN}))?"
    rf"|pre{_NOT_INJECTION}|(?:without|w ?/ ?o|wo)(?![ -]*(?:fs|fat|mt|moco))"
    r"|nativ[eo]?|plain|unenhanced|ce-(?:no|non|none|false)|s ?/ ?c|c-(?![a-z])|(?<= )-c|t1n"
)
_CONTRAST_PHRASES = r"\+ ?(?:c|k|gd)(?![a-z])|增强|増強|造影|조영|контраст"
_NO_CONTRAST_PHRASES = r"平扫|単純|造影前|без контраст\w*"
_WITH_AND_WITHOUT = (
    r"w ?/? ?(?:&|and)? ?w ?/?o|wo ?[/&] ?w|with (?:and|&) without|without (?:and|&) with"
)
_LABEL_BY_IMAGE_TYPE = {
    "LOCALIZER": LOCALIZER,
    **dict.fromkeys(("SUB", "SUBTRACTION", "SUBTRACT"), _SUBTRACTION),
    **dict.fromkeys(("MIP", "MNIP", "MAX_IP", "MIN_IP", "PROJECTION IMAGE", "PJN"), _PROJECTION),
    **dict.fromkeys(("DIFFUSION", "ADC", "EADC", "FA", "TRACEW"), _DIFFUSION),
    **dict.fromkeys(("PERFUSION", "ASL", "FMRI"), _PERFUSION),
    **dict.fromkeys(("P", "PHASE", "T1 MAP", "T2 MAP", "T1_MAP", "T2_MAP"), _DERIVED_MAP),
    "SCREEN SAVE": _DERIVED_MAP,
}
_LABEL_BY_ACQUISITION_CONTRAST = {
    "FLUID_ATTENUATED": "FLAIR",
    "T2": "T2",
    "T2_STAR": "susceptibility",
    "PROTON_DENSITY": _PROTON_DENSITY,
    "TOF": "angiography",
    "DIFFUSION": _DIFFUSION,
    "PERFUSION": _PERFUSION,
}


@dataclass(frozen=True)
class SequenceGuess:
    """What the metadata of a series says about its sequence.

    Attributes:
        t1: Whether it is T1-weighted.
        contrast: Whether it follows a contrast agent, or `None` if the metadata does not say.
        other: The name of its sequence or image type, if that is known and is not T1.
        is_contrast_certain: False if only `ContrastBolusAgent` indicates the agent. Some scanners
            write that tag to every series of a study.
    """

    t1: bool = False
    contrast: bool | None = None
    other: str | None = None
    is_contrast_certain: bool = True

    @classmethod
    def from_sequence(cls, sequence: MrSequence) -> "SequenceGuess":
        """Return the guess for a `sequence` that the user or a data set has declared."""
        if sequence in (MrSequence.T1, MrSequence.T1C):
            return cls(t1=True, contrast=sequence == MrSequence.T1C)
        return cls(other=None if sequence == MrSequence.UNKNOWN else sequence.value)

    @property
    def sequence(self) -> MrSequence:
        if self.other:
            return MrSequence(self.other) if self.other in ("FLAIR", "T2") else MrSequence.OTHER
        if self.contrast and (self.t1 or self.is_contrast_certain):
            return MrSequence.T1C
        return MrSequence.T1 if self.t1 else MrSequence.UNKNOWN


@dataclass(frozen=True)
class AcquisitionTags:
    """The attributes of a DICOM header or BIDS sidecar that identify a sequence.

    Attributes:
        description: `SeriesDescription`, or else `ProtocolName`.
        echo_time: In milliseconds, or 0 if absent, like the other two times.
        image_type: The values of `ImageType`.
        acquisition_contrast: `AcquisitionContrast` of enhanced MR.
        scanning_sequence: The values of `ScanningSequence`.
        agent: `ContrastBolusAgent`, or an equivalent.
        is_agent_administered: `ContrastBolusAgentAdministered` of enhanced MR.
    """

    description: str = ""
    echo_time: float = 0
    repetition_time: float = 0
    inversion_time: float = 0
    image_type: tuple[str, ...] = ()
    acquisition_contrast: str = ""
    scanning_sequence: tuple[str, ...] = ()
    agent: str = ""
    is_agent_administered: bool | None = None


@lru_cache(maxsize=1024)
def infer_sequence_from_name(name: str) -> SequenceGuess:
    """Return what `name`, a series description or the sequence part of a file name, states."""
    words = _normalize_words(name)
    t1 = _contains_word(T1_PATTERN, words)
    labels = (label for label, pattern in _OTHER_PATTERNS.items() if _contains_word(pattern, words))
    other = next(labels, None)
    if t1 and other in ("FLAIR", "T2", _PROTON_DENSITY):  # "T1 FLAIR" is T1-weighted.
        other = None
    return SequenceGuess(t1, _infer_contrast(words), other)


def infer_sequence_from_tags(tags: AcquisitionTags) -> SequenceGuess:
    """Return the sequence that `tags` indicate. Timing decides where the description does not."""
    named = infer_sequence_from_name(tags.description)
    other = _infer_other_sequence(tags, named)
    has_t1_timing = 0 < tags.echo_time <= 30 and (
        0 < tags.repetition_time <= 900 or 300 <= tags.inversion_time <= 1300
    )
    t1 = not other and (named.t1 or has_t1_timing or tags.acquisition_contrast == "T1")
    guess = SequenceGuess(t1, named.contrast, other)
    if tags.is_agent_administered is not None:
        return replace(guess, contrast=tags.is_agent_administered)
    if named.contrast is None and _names_agent(tags.agent):
        return replace(guess, contrast=True, is_contrast_certain=False)
    return guess


def _infer_other_sequence(tags: AcquisitionTags, named: SequenceGuess) -> str | None:
    for value in tags.image_type[2:]:
        if value in _LABEL_BY_IMAGE_TYPE:
            return _LABEL_BY_IMAGE_TYPE[value]
    other = named.other
    if other is None and not named.t1:
        other = _LABEL_BY_ACQUISITION_CONTRAST.get(tags.acquisition_contrast)
        if other is None and "EP" in tags.scanning_sequence:
            other = "echo-planar"
    has_long_repetition = tags.repetition_time >= 1500
    if other in (None, "T2", _PROTON_DENSITY) and has_long_repetition and tags.echo_time >= 60:
        return "FLAIR" if tags.inversion_time >= 1500 else "T2"
    if other == "T2" and has_long_repetition and 0 < tags.echo_time <= 30:
        return _PROTON_DENSITY  # The first echo of a dual-echo series.
    return other


def _infer_contrast(words: str) -> bool | None:
    if _contains_word(r"t1(?:wi?)? ?(?:ce|gd)|t1(?:wi?)?c", words):
        return True
    if _contains_word(_WITH_AND_WITHOUT, words):
        return None
    negation = rf"{_wrap_word(_NO_CONTRAST)}|{_NO_CONTRAST_PHRASES}"
    remainder, negation_count = re.subn(negation, " ", words)
    is_affirmed = _contains_word(_CONTRAST, remainder) or bool(
        re.search(_CONTRAST_PHRASES, remainder)
    )
    return None if is_affirmed == bool(negation_count) else is_affirmed


def _names_agent(agent: str) -> bool:
    words = _normalize_words(agent).strip()
    absent = rf"(?:{NEGATION_PATTERN}|none|n|n/?a|nil|nein|kein\w*|nativ\w*)(?: .*)?|[\W0]*(?:ml)?"
    return not re.fullmatch(absent, words)


def _normalize_words(name: str) -> str:
    """Return `name` in lower case without accents, with spaces between concatenated words."""
    name = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name)).lower()
    words = re.sub(r"[_.\s]+", " ", words)
    words = re.sub(
        r"(?<![a-z])(o?(?:ax|sag|cor)|tra|[23]d|[des])(?=t[12]|flair|dwi|adc|sw[ia])", r"\1 ", words
    )
    followers = r"flair|post|pre|gad|km|[ft]?se|fs|ffe|ax|sag|cor|tra|mpr|spgr|[23]d"
    return re.sub(rf"(?<![a-z])(t[12](?:wi?)?)(?={followers})", r"\1 ", words)


def _wrap_word(pattern: str) -> str:
    return rf"(?<![a-z])(?:{pattern})(?![a-z0-9])"


def _contains_word(pattern: str, words: str) -> bool:
    return re.search(_wrap_word(pattern), words) is not None
