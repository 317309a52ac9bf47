"""Seeded strings that reach the corners of a tokenizer."""

import random

PROSE = (
    "The quick brown fox doesn't jump; it's tired, and they've said I'M sure WE'LL see who'd go",
    "Ankara'da İstanbul'dan Iğdır'a gittik, ŞİMDİ Türkiye'de çay içiyoruz",
    "Größere Übungen, déjà vu, naïve façade, Tiếng Việt, cafe\u0301 ÉCOLE ǅungla",
    "Привет, МИР! Καλημέρα ΚΌΣΜΟΣ Հայերեն ქართული",
    "مرحبا، بِالعَالَم می\u200cخواهم שָׁלוֹם ۔",
    "नमस्ते दुनिया। क्\u200dष বাংলা ਪੰਜਾਬੀ ગુજરાતી ଓଡ଼ିଆ தமிழ் తెలుగు ಕನ್ನಡ മലയാളം සිංහල",
    "สวัสดีครับ ພາສາລາວ ខ្មែរ မြန်မာ བོད་སྐད",
    "你好，世界。 日本語のテキスト、カタカナ ｶﾞｷﾞ ㄅㄆ 한국어 문장 ㄱㄴ 𠀀𫠠",
    "def parseHTTPResponse(x_1): return a[i]->b // c/d\n/e ~/.cache $PATH `ls` a|b x^2 <=>",
    'https://example.com/a?b=1&c=2 user@host #tag 50% (a) {b} [c] \\n "q" ~~x~~',
    "1990s 3.14159 1,234,567 0x1F 12345678901 ٣٤٥٦ १२३४५ ½ x² Ⅷ ①②③④",
    "😀 👩\u200d👩\u200d👧 🇹🇷 ❤\ufe0f ©® €5 ±∞ → … — “a” ‘b’ ！？ ＡＢｃ１２ ﬁ ™ ㎏ ▁ ▁▁a",
    "<sentinel:12> IMGIMGABZ a ' b it 's we 're I 'm you 've so , no . eh ? oh !",
)
WORDS = [word for line in PROSE for word in line.split(" ")]
GAPS = [" "] * 12 + [""] * 6 + ["  ", "   ", "    ", "\n", "\n\n", "\r\n", "\t", " \n", "\n "]
ODD_SPACES = "\t\n\v\f\r \x1c\x85\xa0\u1680\u2003\u200b\u2028\u202f\u3000\ufeff"
CONTRACTIONS = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'Re", "'LL", "'ſ", "’s"]
RANGES = [(0, 0x80), (0x20, 0x7F), (0x80, 0x800), (0x800, 0x3400), (0x3400, 0xD800)]
RANGES += [(0xE000, 0x10000), (0x10000, 0x20000), (0x20000, 0x32400), (0xE0000, 0x110000)]


def varied_text(count, seed, tokens=()):
    """`tokens` are mixed in, whole and cut short."""
    rng = random.Random(seed)

    def token():
        text = rng.choice(tokens or WORDS)
        return text if rng.random() < 0.8 else text[: rng.randrange(len(text) + 1)]

    def characters():
        return "".join(chr(rng.randrange(*rng.choice(RANGES))) for _ in range(rng.randint(1, 4)))

    parts = {
        lambda: rng.choice(WORDS): 8,
        lambda: rng.choice((str.upper, str.title, str.swapcase))(rng.choice(WORDS)): 2,
        lambda: rng.choice(WORDS) + rng.choice(CONTRACTIONS) + rng.choice(["", "a", "en"]): 2,
        lambda: str(rng.randrange(10 ** rng.randint(1, 11))): 2,
        lambda: "".join(rng.choices(ODD_SPACES, k=rng.randint(1, 4))): 1,
        lambda: rng.choice(" \n\ta.=0中") * rng.randint(2, 40): 1,
        characters: 3,
        token: 3,
    }

    def string():
        chosen = rng.choices(list(parts), list(parts.values()), k=rng.randint(1, 10))
        lead = rng.choice(GAPS) if rng.random() < 0.3 else ""
        return lead + "".join(part() + rng.choice(GAPS) for part in chosen)

    fixed = ["", " ", "\n", " " * 600 + "x", *PROSE]
    return fixed + [string() for _ in range(count - len(fixed))]
