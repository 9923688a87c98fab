"""What may go from prompts into a rubric."""

import pytest

from routelab.lab.tuning.rubrics.guard import CopyGuard


@pytest.mark.parametrize(
    ("description", "copies"),
    [
        ("Asks to REFUND my last order, please.", True),
        ("Mentions ann@example.com.", True),
        ("Mentions order 88213.", True),
        ("比如帮我把这段话翻译成", True),
        ("A refund in the form of a voucher.", False),
        ("翻译或改写文本", False),
    ],
)
def test_the_copy_guard(description, copies):
    prompts = [
        "Refund my last order please: 88213, ann@example.com",
        "Put it in the form of a poem",
    ]
    assert CopyGuard([*prompts, "请帮我把这段话翻译成英文"]).copies(description) is copies


@pytest.mark.parametrize(
    ("description", "copies"),
    [
        ("Refunds, such as the one for Maria Gonzalez.", True),
        ("Refunds for gonzalez.", True),
        ("Refunds for Okafor.", True),
        ("Tomasz's kind of complaint.", True),
        ("Messages from Priya.", True),
        ("Messages from priya raman.", True),
        ("Files of jsmith.", True),
        ("About JOHN DOE.", True),
        ("Жалобы, как у Ивана.", True),
        ("Asks to write or fix SQL or Python, or for a refund.", False),
        ("Questions about Stripe, Rust or a late parcel.", False),
    ],
)
def test_the_copy_guard_knows_names(description, copies):
    prompts = [
        "Please refund Maria Gonzalez, and tell Dr. Okafor.",
        "Tomasz says the parcel is late",
        "hi, this is priya raman from accounts",
        "open /home/jsmith/notes and bill JOHN DOE",
        "Это письмо от Ивана",
        "Write the SQL in Python for Stripe",
        *(f"{verb} my python" for verb in ("fix", "run", "test")),
    ]
    assert CopyGuard(prompts, allowed=["Payments by Stripe."]).copies(description) is copies


@pytest.mark.parametrize(
    "description",
    [
        "Questions that need general knowledge.",
        "Requests for a short story or other creative writing.",
        "Problems with a credit card, or with its activation.",
        "Asks for a summary of what it is that they sent.",
    ],
)
def test_everyday_words_are_no_names_however_a_prompt_writes_them(description):
    prompts = [
        "Questions for my General Knowledge quiz",
        "Write A Short Story for my Creative Writing class",
        "my credit card fails at Activation",
        "Requests time out. Tell me what it is that they want",
    ]
    assert not CopyGuard(prompts).copies(description)


def test_a_name_in_lower_case_is_known_by_its_introduction_however_often_it_recurs():
    guard = CopyGuard(
        ["my name is priya", *(f"ask priya {what}" for what in ("why", "how", "now"))]
    )
    assert guard.has_name("priya")


@pytest.mark.parametrize(
    ("example", "is_fit"),
    [
        ("How do I freeze my credit card?", True),
        ("set a timer for 10 minutes", True),
        ("Send the invoice to Okafor", False),
        ("please call me sam", False),
        ("write to ann@example.com", False),
        ("refund order 88213", False),
        ("log in with hunter2", False),
        ("my password is swordfish", False),
        ("use the key sk-abcdefghijkl", False),
        ("open /home/ann/notes", False),
    ],
)
def test_an_example_holds_no_name_address_number_or_secret(example, is_fit):
    assert CopyGuard([example]).may_quote(example) is is_fit
