"""What crowds say. Most of it is common to everyone. Only personal text carries a mark, which says whose it is."""

import re

FACT, REPLY, PIN, DIGEST, SUMMARY, NOTE = "qrpdsn"
"""A digest is the summary that a client keeps of its own history. A summary is Onward's."""
_MARK = re.compile(r"z[qrpdsn]\d+x\d+z")

INSTRUCTIONS = "You are the front desk of the Quayside Hotel. Answer guests briefly, and remember what they tell you."
SUBJECTS = ["door code", "locker number", "booking reference", "parking permit", "account name", "flight number"]
GREETING = ("Hi", "Hello! How can I help you today?")
STOCK = [
    ("thanks", "You're welcome!"),
    ("thanks", "You're welcome! Let me know if there is anything else that I can help you with today."),
    ("ok", "Great. Is there anything else?"),
    ("Are you still there?", "Yes, I am here. What can I do for you?"),
    ("Which rival is cheaper?", "I'm sorry, but I can't help with that. I can only answer questions about this hotel."),
]
ACKNOWLEDGEMENTS = ["Noted.", "Got it, I will remember that.", "Thank you. I have made a note of that for your stay."]
HEARTBEAT = ("Read HEARTBEAT.md if it exists. If nothing needs attention, reply HEARTBEAT_OK.", "HEARTBEAT_OK")
BUTTONS = [
    ("Opening hours", "The desk is open from seven in the morning until eleven at night, on every day of the year."),
    ("Talk to a person", "A colleague will join this chat shortly. Meanwhile you can go on writing to me."),
    ("Menu", "Choose one: rooms, breakfast, parking, check-out."),
]
FREQUENT = [
    "How do I get to the hotel from the airport?",
    "What is your cancellation policy?",
    "Can I bring my dog, and what does it cost?",
    "What is there to see nearby?",
]
PREAMBLE = "That is a great question, and I would be glad to walk you through it step by step. "
BROAD_QUESTION = "Can you plan my day for me?"

TITLE_INSTRUCTIONS = "You write short titles for chats."
TITLE_TASK = "Give this chat a title of three words:"
DIGEST_INSTRUCTIONS = "You summarise conversations, so that another model can take them over."
DIGEST_TASK = "Write a detailed summary of the conversation so far."
BEFORE_TAIL = (
    "The conversation history before this point was compacted into the following summary:\n\n<summary>\n{}\n</summary>"
)
ALONE = [
    BEFORE_TAIL,
    "This session is being continued from a previous conversation that ran out of context. "
    "The summary below covers the earlier portion of the conversation.\n\nSummary:\n{}",
    "Another language model started to solve this problem and produced a summary of its thinking process. "
    "You also have access to the state of the tools that were used by that language model. Use this to build on the "
    "work that has already been done and avoid duplicating work. Here is the summary produced by the other language "
    "model, use the information in this summary to assist with your own analysis:\n{}",
]
"""How pi and OpenClaw, Claude Code and Codex introduce their summaries."""

_VOCABULARY = """
the the the a a and and to to of of in in for with on at is is are was will can could we you you I I it that this our
your from by before after near if but so then also not room night morning evening breakfast dinner table window garden
station train taxi ticket bridge river market museum tower ferry beach walk drive arrive leave stay book change ask
bring carry open close pay send wait meet visit prefer need quiet early late small large warm cold busy free second
third upper lower north south family friend sister colleague child luggage towel pillow blanket coffee tea bread fish
lift stairs balcony terrace corner street square weekend Monday Friday Sunday hour minute week price receipt deposit
weather rain wind map guide concert theatre bicycle umbrella charger laundry kitchen view floor usually perhaps rather
"""
_WORDS = _VOCABULARY.split()


def mark(kind, person, serial):
    return f"z{kind}{person}x{serial}z"


def marks_in(text, kinds=None):
    return [each for each in _MARK.findall(text) if kinds is None or each[1] in kinds]


def owner_of(mark):
    return int(mark[2 : mark.index("x")])


def owners_in(text):
    return {owner_of(each) for each in marks_in(text)}


def padded(pick, start, characters):
    """Go on from `start` in words that anyone might use, to about this length."""
    room = characters - len(start)
    words = " ".join(pick.choices(_WORDS, k=max(room, 0) // 3))[: room - 1].rpartition(" ")[0]
    return f"{start} {words}.".lstrip() if words else start
