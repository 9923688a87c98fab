"""What people say before they ask for anything."""

import re
from functools import cache

_LONGEST_GREETING = 60
_ENGLISH = (
    "hi+|hel+o+|hey+|heya|hiya|howdy|yo+|sup|greetings|(?:good )?(?:morning|afternoon|evening)"
    "|good day|how are (?:you|u)(?: doing)?(?: today)?|how['’]?s it going|what['’]?s up"
    "|are you there|anyone (?:there|here)|who are you|what can you do|nice to meet you"
    "|there|again|all|everyone|team|folks|friend|buddy|assistant"
    "|claude|codex|chatgpt|copilot|gemini|thanks|thank you|ping|warmup|test|testing"
    "|(?:can|could) you help(?: me)?|i need (?:some |your )?help"
    "|i have a (?:quick )?question|quick question"
)
_OTHER_LANGUAGES = (
    "hola|buenos d[ií]as|buenas(?: tardes| noches)?|c[oó]mo est[aá]s?|qu[eé] tal|gracias",
    "bonjour|bonsoir|salut|coucou|(?:comment )?[cç]a va|comment (?:allez.vous|vas.tu)|merci",
    "hallo|moin|servus|guten (?:morgen|tag|abend)|wie geht(?: es|['’]?s)(?: dir| ihnen)?|danke",
    "ciao|salve|buongiorno|buonasera|come (?:stai|va)|grazie",
    "ol[aá]|oi|bom dia|boa (?:tarde|noite)|tudo bem|obrigad[oa]",
    "hoi|goede(?:morgen|middag)|hej|hejsan|hei|moi|god morgon",
    "cze[sś][cć]|dzie[nń] dobry|witam|ahoj|dobr[yý] den|szia|bun[aă](?: ziua)?|zdravo",
    "merhaba|selam|g[uü]nayd[iı]n|nas[iı]ls[iı]n|γει[αά](?: σου| σας)?|καλημ[εέ]ρα",
    "привет|здравствуй(?:те)?|добрый (?:день|вечер)|доброе утро|как дела|спасибо|привіт|вітаю",
    "مرحبا|[أا]هلا|السلام عليكم|سلام|صباح الخير|كيف حالك|שלום|היי|בוקר טוב",
    "नमस्ते|नमस्कार|namaste|নমস্কার|வணக்கம்|สวัสดี(?:ครับ|ค่ะ)?",
    "xin ch[aà]o|ch[aà]o(?: bạn)?|halo|hai|selamat (?:pagi|siang|malam)|apa kabar|kumusta|jambo",
    "안녕(?:하세요|하십니까)?|반갑습니다|감사합니다",
    "(?:[你您]好|嗨|哈[喽囉]|在[吗嗎]|(?:早上|下午|晚上)好|早安|你是[谁誰]|谢谢|謝謝|测试)[呀啊吗嗎]?",
    "こんにち[はわ]|こんばんは|おはよう(?:ございます)?|はじめまして|もしもし|お?元気ですか",
)


def is_greeting(text: str) -> bool:
    """Tell whether a text holds only greetings, punctuation and emoji."""
    return len(text) <= _LONGEST_GREETING and _pattern().fullmatch(text.lower()) is not None


@cache
def _pattern() -> re.Pattern[str]:
    phrases = "|".join((_ENGLISH, *_OTHER_LANGUAGES))
    return re.compile(rf"\W*+(?:(?:{phrases})(?!\w)\W*+)*")
