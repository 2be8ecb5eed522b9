"""Texts to tokenize: written samples, awkward cases and seeded noise."""

import random
import unicodedata

PROSE = [
    "The ferry left at 6:45, and we didn't see land until noon. \"It's fine,\" she'd say.",
    "I'M SURE THEY'LL PAY $1,204.50 (or 8675421 yen) by 2031-07-04; WE'VE asked twice!",
    "  Two spaces lead, three trail.   \n\nA new paragraph\r\nwith other line ends.\r",
]
CODE = [
    "def mean(xs):\n\tif not xs:\n\t\treturn None  # nothing\n\treturn sum(xs) / len(xs)\n",
    'for (int i = 0; i < n; ++i) {\n        out[i] += 0x1F * a->b["k"];\n}\n//====\n',
    '{"path": "C:\\\\tmp/a_b.txt", "url": "https://example.com/?q=1&r=camelCaseHTTPName"}',
]
EMOJI = ["ok 🦊", "👩‍👩‍👧 👍🏽 🇵🇹 ❤️ 1️⃣", "🐟🐟🐟🐟!🐟"]
SCRIPTS = [
    "Über die Brücke läuft ein großer Bär. İstanbul'da ılık çay. Kōbe, cá mòi nướng.",
    "Рыба плывёт против течения.",
    "Η ΘΑΛΑΣΣΑ είναι ήσυχη, ΙΣΩΣ.",
    "السَّمَك في البحر ١٢٣",
    "הַדָּג שוחה בים",
    "मछली पानी में तैरती है। १२३ क़",
    "মাছ জলে সাঁতার কাটে",
    "மீன் கடலில் நீந்துகிறது",
    "ปลาว่ายน้ำอยู่ในทะเล",
    "小鱼在海里游，一共三十条。",
    "いわしがカゴの中に、ｲﾜｼﾞが１２匹。",
    "정어리가 바다에서 헤엄친다 \u1112\u1161\u11ab 가\u11a7",
    "თევზი ზღვაში ცურავს",
    "Ձուկը լողում է",
    "ዓሣው ይዋኛል ፩፪",
    "ཉ་ཆུ་ནང་ལ",
]
AWKWARD = [
    "",
    " ",
    "\n",
    "\0a\x7f",
    "▁a ▁▁ b▁",
    "'s'ſ'S 'ﬆ 'K",
    "a\u180e\u180eb\x85\x85c\x1c\x1cd\xa0\xa0e\u2028\u3000\u200bf\ufeff",
    "e\u0301 é a\u0323\u0307\u0316 \u0301x \u212b ﬁ ½ ² Ⅷ ⓐ ﷺ \ufffd",
    "<0x41> <unk> <s></s>",
    "-a--b-",
    "=" * 700,
    " " * 300 + "x" + "\n" * 200 + " \t" * 100,
    "9" * 100 + "ab" * 200,
]
WRITTEN = PROSE + CODE + EMOJI + SCRIPTS + AWKWARD


def _old_characters():
    """Those whose category has held since Unicode 3.2, so that no library's version matters."""
    old = unicodedata.ucd_3_2_0.category
    characters = map(chr, [*range(0x4E40), *range(0xA000, 0xAD00), *range(0xF8F0, 0x20040)])
    return [c for c in characters if old(c) != "Cn" and old(c) == unicodedata.category(c)]


OLD_CHARACTERS = _old_characters()
FRAGMENTS = [*"   \n\n\t\r-_.,'aAbBsé19▁\u0301\xa0中🦊", "  ", "'ll", "the", "The", "ing", "123"]


def noise(seed, count, extra=()):
    """Random texts, from plain fragments to any characters, with `extra` strings mixed in."""
    rng = random.Random(seed)
    fragments = FRAGMENTS + list(extra) * 2

    def text():
        exotic = rng.choice([0, 0.2, 0.9])
        pools = [OLD_CHARACTERS if rng.random() < exotic else fragments for _ in range(30)]
        return "".join(map(rng.choice, pools[: rng.randint(1, 30)]))

    return [text() for _ in range(count)]
