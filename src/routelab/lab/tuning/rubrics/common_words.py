"""Everyday English words, which are not taken for names however a prompt writes them.

Words that are also frequent names, such as "bill", "mark" and "will", are left out.
"""

import re

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

_LISTED = """
able about accept access account accurate across act action active actual add address adjust advice
advise age agent agree air airline airport alarm alert algebra algorithm allow amount analyse
analysis analyze angry animal answer app appear apply appointment approve area argue argument
arithmetic arrive art article ask assist assistant attach audio author auto automatic available
average avoid back bad bag balance bank base basic battery begin belong benefit best better big
biology block blog board body book booking boss box brainstorm branch brand break brief bring broad
browser budget bug build business button buy cache calculate calendar call cancel capital car card
care career carry case cash casual category cause cell change chapter character charge chart chat
cheap check chemistry child choice choose city claim class classify clean clear click client close
cloud code collect college color colour column combine come command comment commit common company
compare compile complain complaint complete complex compose compute computer concept concern
concise config configure confirm connect contact contain content context continue contract control
convert cook copy correct cost count country course cover crash create creative credit culture
currency current customer cut daily damage data database date day deal debit debt debug decide
decline deep default define delay delete deliver delivery deploy deposit derive describe design
detail determine develop device diet differ different difficult dinner direct discount discuss dish
dispute doctor document dollar domain download draft drink drive due duplicate early earn easy eat
economy edit effect effort email emotion employee end energy engine enter entity entry error essay
estimate event everyday exact exam example exchange exercise exist expect expense expert expire
explain explore export express extra extract fact factual fail failure false family fast fault
favorite favourite feature fee feedback feel fiction field figure file fill film final finance
financial find finish fit fix flight focus folder follow food forecast forget form formal format
formula fraud free freeze friend friendly fuel fun fund funny future game garden gas general
generate geography gift give given goal good goodbye grammar graph great greet greeting group guess
guide handle happen happy hard hardware health hear hello help high historical history hobby hold
holiday home hotel hour house human idea identify image import important improve include income
incorrect increase index informal input inquire inquiry insert install insurance intent interest
internet interview introduce invalid invest invoice involve issue item job join joke journey judge
key kind kitchen know knowledge known label language large late law layout lead learn leave legal
length lesson letter level library life light limit line link list listen little live load loan
local lock log logic login long look loop lose loss lost low luggage lunch lyric machine mail main
maintenance major make manage manager manual map market match math maths matter meal mean measure
media medical medicine medium meet meeting member memory menu merge message method middle minor
minute miss mistake mobile mode model modify money month morning movie multiple music narrative
natural nature need negative network new news night normal note notice number numeric object offer
office oil old online open opinion option order ordinary organise organize original outage outline
output overview pack package page paid paper paragraph parcel parse part party pass passage
passport password past pattern pay payroll pending people perform period person personal phone
photo phrase physics pick picture piece pin place plain plan platform play player poem poetry point
policy polite politics popular positive possible post power practical practice predict prefer
prepare present price primary print priority privacy private problem process produce product
profile program project prompt proof proofread proper prose prove provide public purchase purpose
put puzzle query quick quiz quote random range rank rate read real reason receipt receive recent
recipe recommend record reduce refactor refer refund regular reject relate release relevant
remember remind reminder remove renew rent repair repeat rephrase replace reply report request
require research reserve reset resolve resource respond response restaurant result resume return
review revise reward rewrite riddle right risk road role roleplay room route routine row rule run
safe salary sale sample save say scenario schedule school science score screen script search second
secure seek select sell send sentence series server service set setting setup share sheet shell
ship shop short show sign similar simple single site size skill sleep slow small social software
solve song sort sound source space speak special specific speech speed spell spend split sport
spreadsheet stack staff stand standard start state status stay step stock stolen stop store story
strategy string strong structure student study style subject submit suggest suit sum summarise
summarize summary supply support sure switch symptom syntax system table talk task tax teach team
technical tell temperature template term terminal test text thank theme theory thing think thought
ticket time timer tip tire title today tomorrow tone tool topic total trace track trade traffic
train transfer translate travel trip trivia trouble true try turn type typical typo unclear
understand unit unknown unlock unrelated update upgrade upload urgent usage use useful user usual
vacation valid value variable various vehicle verify version video view virtual visit voice wait
walk want warn watch water way weather web website week weekend weight welcome wide window withdraw
withdrawal word work world write writer written wrong year yes
"""
_COMMON = frozenset(_LISTED.split()) | (ENGLISH_STOP_WORDS - {"bill", "may", "will", "de", "un"})
_ENDINGS = (
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ed", ""),
    ("ed", "e"),
    ("ied", "y"),
    ("ing", ""),
    ("ing", "e"),
    ("ly", ""),
)
_DERIVED = re.compile(r"[a-z]{4,}(tion|sion|ment|ness|ility|ology|ical|ional|ative)s?")


def is_common(word: str) -> bool:
    """Whether a word in lower case is listed, is a form of a listed word, or ends as no name does."""
    stems = {word.removesuffix(old) + new for old, new in _ENDINGS if word.endswith(old)}
    undoubled = {stem[:-1] for stem in stems if stem[-2:-1] == stem[-1:]}
    if word in _COMMON or any(len(stem) > 2 and stem in _COMMON for stem in stems | undoubled):
        return True
    return bool(_DERIVED.fullmatch(word))
