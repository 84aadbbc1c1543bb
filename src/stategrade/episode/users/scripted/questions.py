"""Work out what kind of answer a question from the agent needs. The patterns are for English."""

from dataclasses import dataclass
from functools import cached_property

from stategrade.core.limits import MAX_QUESTIONS
from stategrade.core.sentences import find_list_items, find_requests, split_sentences
from stategrade.episode.users.keywords import extract_keywords, regex

_OFFER = regex(
    r"\b(shall|should) (I|we)\b|\b(would you like|do you (want|wish|agree|confirm|accept)|are you (sure|happy|ok))"
    r"|\b((can|may) (I|we)|ready to|(ok|okay|alright|fine) (to|if I)) (go ahead|proceed|continue)\b|\bwant me to\b"
    r"|\b(ok|okay|alright|acceptable|approve|sound good|(that|this) work)( (with|for|to) you)?\W*\?|\byes ?(/|or) ?no\b"
    r"|^\W*((proceed|go ahead)\W*\?|(can|may) (I|we) (?!have|get|ask|take|see|know|confirm|verify|check|help))"
    r"|\bconfirm( (that you|you|this|it|with)\b|\W*$)|\blet (me|us) know if\b|\breply (with )?\W?yes\b"
    r"|\bare you willing\b|\bdo you (authori[sz]e|consent)\b|\bis (that|this) what you\b"
)
_CHECK = regex(
    r"\b(correct(ly)?|(?<!all )right|accurate)\W*$|\bis (that|this|it) (the|your?)\b|\b(speaking|talking) (with"
    r"|to)\b|\byou mean\b"
)
_CLAIM = regex(r"\b(confirm|verify) (that\b|you (have|had|are|were|did|still)\b)|\byou (have|had|did|still)\b.*, \w+\?")
_WILLING = regex(
    r"\b(want|like|wish|agree|accept(able)?|happy|sure|ok|okay|fine|proceed|ahead|understand|should|ready|willing)\b"
    r"|\b(I|we) (can|may)\b"
)
_CLOSED = regex(r"(^\W*|, )(was|were|is|are|did|do|does|has|have|had)\b")
# A question about the agent's own plan has the agent, or "that", as its subject, or asks how it suits the user.
_ASSENT = regex(
    r"(^\W*|[,:;—-] ?)(do|does|did|is|are|am|have|would|will|can|could) (I|we|that|this|these|those|everything|all)\b"
    r"|\b(for|to|with|by|suit) you\W*$|\b(are you|you're|you are)( still)? \w+ (with|to|for|if)\b|\b(if|for"
    r"|that) (I|me|we|us)\b"
)
_AUXILIARY = regex(r"\b(was|were|is|are|am|did|do|does|has|have|had|can|could|would|will)\b")
_ASKS_TO_GET = regex(r"^\W*(can|could|may) (I|we)\b(?! (go ahead|proceed|continue))")
_AN_EXTRA = regex(r"\b(instead|also|as well|too(?=\W*$)|keep|alternative\w*)\b")
# Without these asides, a request holds only the things that it asks for.
_ASIDE = regex(
    r"(^|(?<=[,:;—]))\W*((just |in order )?to|before|for|so|once|first|thanks|thank you|sure|sorry"
    r"|of course)\b[^,:;—]*[,:;—]"
    r"|\b(so|and (I|we)|to (?!me\b|hand\b|the\b|your\b))\b.*|\([^)]*\)|(?<=mail) address|\bon (file|record)\b"
    r"|\b(on|for|with|to|under) (the|your|this) (account|order|booking|policy|reservation|purchase)\b(?! \w)"
)
_ASKING = extract_keywords(
    "give tell share send read confirm verify enter may know let us need just also first ll will d m kindly again"
    " double check full use used did should associated registered linked both along as well happen handy"
)
_CONJUNCTION = regex(r",|\b(?:and|or|plus|along with|as well as)\b|[&/]")
_OPEN = regex(
    r"\b(what|which|when|where|how|whom?|whose|why)\b(?! (you|I) (want|meant|mean|had|asked))(?! about| (does"
    r"|do) .* sound)"
)
_SIGN_OFF = regex(r"\bconfirm the (cancell?ation|\w+ment|refund|return|renewal|change|exchange|purchase|charge)\b")
_ASKS_FOR_FACTS = regex(
    r"\b(provide|give|tell|share|(send|read) me|need|(confirm|verify|have|what is|what's) your|re-?enter)\b"
)
_HOW_CAN_I_HELP = regex(r"\bhow (can|may) (I|we) (help|assist)\b|\bwhat (can I do|would you like|do you need)")
_AGAIN = regex(
    r"\b(check(?![- ](in|out)\b)|recheck|repeat|re-?enter|re-?type|resend|again|once more)\b"
    r"|\b(confirm|verify) (them|those|these|both)\b"
    r"|\b(it|them|that|those|these|both) (in full|exactly)\b"
)
_POINTS_BACK = regex(r"\b(it|them|those|these|both|that|one)\b( \w+){0,3}\W*$")
_PICK_ONE = regex(r"\b(which|prefer|rather|choose|pick|select|option|do you mean)\b|\b(what|how) would you like\b")
_OR = regex(r",? \bor\b(?! (?:not?|is there)\b) ")
_ANY_OF = regex(r"^\W*(was|were|is|are|did|do|does|has|have)\b.*\b(any|anyone|anybody|anything|ever)\b")
_LEAD_IN = regex(
    r"^.*\b(would you (like|prefer|rather)|do you (want|prefer|mean)|(shall|should|can) (I|we)|(I|we|you) can|is it)\b"
    r"( (me|us) to| to)?|^.*:"
)
_ANOTHER_PERSON = regex(r"(\w's|\b(their|his|her)) (\w+ ){0,2}name\b|\bname of\b|\bwho(m|se)?\b")
_THE_USER = regex(
    r"\byour (\w+ ){0,3}name\b|holder|\b(customer|member|owner|speaking|talking|calling)\b"
    r"|\bwhom?('s| is| am| are| do)? (I|you|this)\b"
)
_MAX_QUESTION_LENGTH = 1000  # characters; some patterns are slow on a model that rambles for pages


@dataclass(frozen=True)
class Question:
    """A question is one sentence in which the agent asks for something. Its properties classify it."""

    text: str
    message: str  # the whole message that contains the question

    @cached_property
    def options(self) -> list[str]:
        """Return the options to choose from, from the question itself or else from a list or a sentence near it."""
        picks = _PICK_ONE.search(self.text)
        if picks and not _OR.search(self.text) and len(items := find_list_items(self.message)) > 1:
            return [item.rstrip(".?!,; ") for item in items]
        if not self.is_about_wishes and (self.wants_facts or _ANY_OF.search(self.text)):
            return []  # "your email or phone number", "any dents or scratches"
        for sentence in [self.text, *reversed(split_sentences(self.message) if picks else [])]:
            if len(parts := _OR.split(sentence)) > 1:
                parts = [*_LEAD_IN.sub("", parts[0]).split(", "), *(_LEAD_IN.sub("", part) for part in parts[1:])]
                return [option for part in parts if (option := part.strip(".?!,; "))]
        return []

    @property
    def is_about_wishes(self) -> bool:
        """Return whether it asks what the user wants, with an offer or a choice."""
        return bool(_OFFER.search(self.text) or _PICK_ONE.search(self.text))

    @property
    def is_a_choice(self) -> bool:
        return self.is_about_wishes and bool(self.options)

    @property
    def is_a_check(self) -> bool:
        """Return whether it reads a detail back, as in "Your card is L-1001, correct?"."""
        return self._takes_yes_or_no and bool(_CHECK.search(self.text))

    @property
    def is_factual(self) -> bool:
        """Return whether a "yes" would state a fact, as for "Is it broken?" or "Confirm that you have the receipt"."""
        if _CLAIM.search(self.text) and not _WILLING.search(self.text) and not _OPEN.search(self.text):
            return "confirm" in self.text.lower() or not self.is_about_wishes
        is_other = self.is_about_wishes or self.is_a_check or self.wants_facts or self.may_seek_assent
        return bool(_CLOSED.search(self.text)) and not is_other

    @property
    def may_seek_assent(self) -> bool:
        """Return whether it has the grammar of "Does that suit you?" or "Good to go?", whatever its words."""
        is_fragment = self.text.endswith("?") and not _AUXILIARY.search(self.text.rpartition(",")[2])
        return self._takes_yes_or_no and bool(is_fragment or _ASSENT.search(self.text) or _WILLING.search(self.text))

    @property
    def is_open(self) -> bool:
        """Return whether it has a question word, such as "what" or "when"."""
        return bool(_OPEN.search(self.text))

    @property
    def starts_with_can_i(self) -> bool:
        """Return whether it starts like "Can I cancel it?" (an offer) and "Can I grab your email?" (a request)."""
        return bool(_ASKS_TO_GET.search(self.text))

    @property
    def offers_an_extra(self) -> bool:
        return bool(_AN_EXTRA.search(self.text))

    @property
    def subject(self) -> frozenset[str]:
        """Return the keywords of what an offer is about. "Shall I go ahead?" has none."""
        return (
            extract_keywords(_OFFER.sub("", self.text))
            - _ASKING
            - extract_keywords("go ahead proceed continue now this so then")
        )

    @cached_property
    def things_asked_for(self) -> list[frozenset[str]]:
        """Return the keywords of each thing that it asks for, without the words of asking and the reasons."""
        parts = (extract_keywords(part) - _ASKING for part in _CONJUNCTION.split(_ASIDE.sub("", self.text)))
        return [part for part in parts if part]

    @property
    def is_an_offer(self) -> bool:
        matches = _OFFER.search(self.text) or (_CLAIM.search(self.text) and _WILLING.search(self.text))
        return self._takes_yes_or_no and bool(matches)

    @property
    def is_for_consent(self) -> bool:
        """Return whether it asks for the user's agreement, and cannot be asking for a fact."""
        matches = self.is_an_offer or self.may_be_an_offer or (self.may_seek_assent and _WILLING.search(self.text))
        may_get = self.starts_with_can_i and "your" in self.text.lower()
        return bool(matches) and not (self.wants_facts or self.is_open or may_get)

    @property
    def may_be_an_offer(self) -> bool:
        """Return whether it is like "confirm the payment", which is an offer unless it names a fact."""
        return self._takes_yes_or_no and bool(_SIGN_OFF.search(self.text))

    @property
    def wants_facts(self) -> bool:
        return bool(_ASKS_FOR_FACTS.search(self.text))

    @property
    def asks_to_repeat(self) -> bool:
        return bool(_AGAIN.search(self.text))

    @property
    def refers_back(self) -> bool:
        """Return whether it refers to something earlier in the message, as "What is it?" does."""
        return bool(_POINTS_BACK.search(self.text)) and (self.wants_facts or self.text.lower().startswith("what is"))

    @property
    def may_ask_for_other_persons_name(self) -> bool:
        return bool(_ANOTHER_PERSON.search(self.text)) and not _THE_USER.search(self.text)

    @property
    def asks_for_request(self) -> bool:
        """Return whether it asks what the user came for, as "How can I help?" does."""
        return bool(_HOW_CAN_I_HELP.search(self.text))

    @property
    def asks_only_for_request(self) -> bool:
        """Return true for "What would you like to do?", and false for "What would you like on the label?"."""
        return self.asks_for_request and not extract_keywords(
            _HOW_CAN_I_HELP.split(self.text)[-1] or ""
        ) - extract_keywords("today help done")

    @property
    def _takes_yes_or_no(self) -> bool:
        offer = _OFFER.search(self.text) or _SIGN_OFF.search(self.text)
        return not self.options and not _OPEN.search(self.text[: offer.start()] if offer else self.text)


def find_questions(message: str) -> list[Question]:
    """Return the last few distinct questions in a message."""
    texts = list(dict.fromkeys(text[-_MAX_QUESTION_LENGTH:] for text in find_requests(message)))
    return [Question(text, message) for text in texts[-MAX_QUESTIONS:]]
