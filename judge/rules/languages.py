"""The few words of other languages that the rules need, put into English: answer, question, or, and."""

import re
from functools import partial

SCRIPT = r"[^\W\d\x00-\u03ff\u1d00-\u2fff\ud800-\U0010ffff]"
"""A letter that mathematics has no use for: neither Latin nor Greek."""
OTHER_SCRIPT = re.compile(f"{SCRIPT}+")

ANSWER_WORDS = (
    "respuesta", "resposta", "risposta", "réponse", "antwort", "antwoord", "odpowiedź", "cevap", "jawaban",
    "svar", "jibu", "đáp án", "ответ", "відповідь", "उत्तर", "الإجابة", "الجواب", "پاسخ", "התשובה",
    "odpověď", "vastaus", "válasz", "răspunsul", "απάντηση", "উত্তর", "సమాధానం",
)  # fmt: skip
_OPTIONS = ("opción", "opção", "opzione", "alternativa", "option", "вариант")
_QUESTIONS = (
    "pregunta", "pergunta", "questão", "domanda", "frage", "vraag", "pytanie", "soru", "pertanyaan", "вопрос",
    "प्रश्न", "سؤال", "السؤال", "שאלה", "swali", "câu hỏi", "fråga", "otázka", "kysymys", "kérdés", "питання",
    "întrebare", "ερώτηση", "প্রশ্ন", "ప్రశ్న", "คำถาม", "โจทย์",
)  # fmt: skip
_PROBLEMS = ("problema", "problème", "aufgabe", "exercice", "ejercicio", "задача")
# Looking for these is far quicker than the patterns, which English replies are spared.
_HINTS = [word for word in (*ANSWER_WORDS, *_OPTIONS, "richtige") if word != "option"]
_ASCII_HINTS = [word for word in _HINTS if word.isascii()]
_HEADING_HINT = re.compile(rf"\n[ #*]*+(?:{'|'.join(_QUESTIONS + _PROBLEMS)})")

_RIGHT = (
    r"corre[ct]?t[ae]|giusta|esatta|finale?|bonne|richtige|korrekte|endgültige|juiste|poprawna|doğru|rätt"
    r"|yang benar|đúng|правильн\w+|верный|окончательный|सही|الصحيحة?"
    r"|صحیح|הנכונה|σωστή|helyes|corect|mejor|melhor"
)
_SPACED_MARKER = re.compile(
    rf"(?<!\w)(?P<final>(?:{_RIGHT}) )?"
    rf"(?:{'|'.join(ANSWER_WORDS)}|(?:{'|'.join(_OPTIONS)})(?(final)|(?= (?:{_RIGHT}))))"
    rf"(?:nya|et)?(?P<right> (?:{_RIGHT}))?(?: [aà] (?:la|esta|cette) \w+)?\**"
    r"(?:(?P<label> ?:| [—–])"
    r"| (?:es|sería|é|è|est|ist|lautet|is|to|är|ni|adalah|là|هي|هو|היא|este|je|on|είναι|হল)\b(?: ?:)?"
    r"(?:,? (?:also|daher|somit|donc|dus|quindi|entonces|portanto|por (?:lo )?tanto)\b,?)?"
    r"(?P<denied> nicht| niet)?"
    r"| (?:no es|não é|non è|n'est pas|не) [^,.\n]{1,20},? (?:sino|mas|ma|mais|а)(?= )"
    r"|(?=(?: a)? (?-i:[A-Z])\b(?![^.,\n]{0,12}\b(?:falsch|nicht|fausse|pas|non?|não|не|неверен|incorre))))"
    rf"(?: (?:la |a |l')?(?:{'|'.join(_OPTIONS)}|letra|lettre)| (?:la|a)(?= \W*(?-i:[A-Z])\b))?",
    re.IGNORECASE,
)
_UNSPACED_MARKER = re.compile(
    r"(?<!如果|假设|错误|误的)(?P<final>最(?:[终終佳]|合适|合適)的?|正しい|正[确確]的?|최종 ?)?"
    r"(?:(?:答案|答え?|正解|정답|답|คำตอบ|(?(final)(?:选项|選項|選択肢)|(?!)))(?<![解回]答)\** ?"
    # A textbook's 答 opens a whole sentence, which may begin with a number that was given.
    rf"(?!(?<=答)[:：] ?\d++{SCRIPT}++\d)"
    r"(?:(?P<label>[:：】]|คือ)"
    r"|(?:不是[^，,。]{1,20}[，,] ?而|[应應][该該]?|就)?[是为為选選はが은는](?!否)[、:：]?)"
    r"|(?<!不)(?<!不[能应應])[选選][择擇]?(?= ?[*(（]*[A-Z](?![A-Za-z]))"
    r"|[解回]答[:：](?= ?[A-Z](?![A-Za-z])))"
    r"(?: ?(?:选项|選項))?(?![^。.\n]{0,12}(?:では(?:な|ありま)|じゃな|[가이] 아[니닙]))"
)
_HEADING = re.compile(
    rf"(?:^|(?P<inline>(?<=[。.])))[ #*【]*+(?:(?P<question>{'|'.join(_QUESTIONS)}|[问問][题題]?|質問|질문)"
    rf"|{'|'.join(_PROBLEMS)}|[题題]目|문제|第(?=\d+[题題])) ?(?P<number>\d{{0,3}})[题題]?\** ?[:：】]",
    re.IGNORECASE | re.MULTILINE,
)
_BECAUSE = re.compile(r"(?<= [A-Z]) (?:porque|pois|parce que|car|weil|perché|omdat)\b")
_CONJUNCTION = re.compile(
    rf"(?:(?<=[\dA-Z)}}$*])|(?<=\d{SCRIPT})) ?(?:\\text\{{ ?)?"
    r"(?:(?P<either>或者?是?|[还還]是|または|か|또는|(?<= )(?:o|ou|oder|oppure|или)(?= ))"
    r"|[和与與と、]|(?<= )(?:und|et|и)(?= )|(?<=[A-Z] )[ye](?= [A-Z]))"
    r"(?: ?\})? ?(?=[-\d(\\$*]|[A-Z](?![a-z])|[a-z] ?=)"
)
_SUFFIX = re.compile(r"(?<= [A-Z])['’][dt][iıuü]r\b")  # Turkish for `is`.
_LONGEST_BARE_ANSWER = 16


def in_english(text: str) -> str:
    lower = text.lower()
    is_ascii = text.isascii()
    has_hint = any(map(lower.__contains__, _ASCII_HINTS if is_ascii else _HINTS))
    if not (has_hint or _HEADING_HINT.search(lower)) and (is_ascii or not OTHER_SCRIPT.search(text)):
        return text
    text = _UNSPACED_MARKER.sub(_marker, _SPACED_MARKER.sub(_marker, text))
    text = _CONJUNCTION.sub(lambda word: " or " if word["either"] else " and ", text)
    text = _BECAUSE.sub(" because", _SUFFIX.sub("", text))
    return _HEADING.sub(partial(_heading, text.find("answer"), re.search(r"\d", text)), text)


def _heading(marker_at: int, digit: re.Match[str] | None, found: re.Match[str]) -> str:
    """After a mere preamble, or the facts of its question, a model is restating that question."""
    is_inline = found["inline"] is not None
    may_be_answered = found.start() <= _LONGEST_BARE_ANSWER or (digit and digit.start() < found.start())
    if 0 <= marker_at < found.start() or (may_be_answered and not is_inline):
        return "\n" * is_inline + f"{'Question' if found['question'] else 'Problem'}{found['number']}:"
    return found[0]


def _marker(found: re.Match[str]) -> str:
    parts = found.groupdict()
    final = "final " if parts["final"] or parts.get("right") else ""
    return f" {final}answer{':' if parts['label'] else ' is'}{' not' if parts.get('denied') else ''} "
