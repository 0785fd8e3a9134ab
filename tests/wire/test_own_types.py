"""`App(codecs=...)`, and paths."""

import enum
import functools
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

from suisha import App, ArgumentError, ConfigError, Flow, JobFailed, Message, Signal
from suisha.aws import EventBridgeEvent
from suisha.testing import harness

T = TypeVar("T")
IS_TOO_OLD = tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 13)
needs_models = pytest.mark.skipif(IS_TOO_OLD, reason="Codecs in models need pydantic 2.13.")


class Plain:
    def __init__(self, amount):
        self.amount = amount

    def __eq__(self, other):
        return type(other) is Plain and other.amount == self.amount

    def __hash__(self):
        return hash(self.amount)


@dataclass(frozen=True)
class Data:
    amount: Decimal


class Named(NamedTuple):
    amount: Decimal


class Model(pydantic.BaseModel, frozen=True):
    amount: Decimal


def codec_of(kind, unit="EUR"):
    return (
        lambda money: f"{money.amount} {unit}",
        lambda text: kind(amount=Decimal(text.removesuffix(f" {unit}"))),
    )


@pytest.fixture(params=[Plain, Data, Named, Model])
def Money(request):
    return request.param


@pytest.fixture
def five(Money):
    return Money(amount=Decimal(5))


@pytest.fixture
def app(Money, tmp_path):
    return App(broker=f"local:{tmp_path}", codecs={Money: codec_of(Money)})


def echo_of(app, annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.job(name=f"echo{len(app._registry.jobs)}")(echo)


def shapes(Money, five):
    """Pairs of an annotation and a value. The last two have pydantic models."""

    @dataclass(frozen=True)
    class Line:
        price: Money
        file: Path
        at: datetime

    @dataclass
    class Page(Generic[T]):
        items: list[T]

    @attrs.frozen
    class Tip:
        size: Money

    class Paid(msgspec.Struct, tag=True, rename="camel", frozen=True):
        net_price: Money

    class Owed(msgspec.Struct, tag=True):
        netPrice: str

    class Row(msgspec.Struct, array_like=True, tag=True):
        count: int
        price: Money

    class Pair(NamedTuple):
        price: Money

    class Totals(TypedDict):
        net: Money

    class Item(pydantic.BaseModel, arbitrary_types_allowed=True):
        price: Money = pydantic.Field(alias="Price")
        default: Money | None = None

    class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
        items: list[Item]

    line = Line(five, Path("a"), datetime(2026, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")))
    return [
        (Money, five),
        (Annotated[Money, "a note"] | None, five),
        (list[Money | None], [five, None]),
        (dict[Money, tuple[int, Money]], {five: (1, five)}),
        (dict[int, frozenset[Money]], {1: frozenset([five])}),
        (Line, line),
        (Page[Money], Page([five])),
        (Tip, Tip(five)),
        (list[Owed | Paid], [Paid(five), Owed("1 EUR")]),
        (Row, Row(1, five)),
        (Pair | int, Pair(five)),
        (Totals, {"net": five}),
        (Order, Order(items=[Item(Price=five)])),
        (tuple[Item, Line, Money], (Item(Price=five), line, five)),
    ]


def test_arguments_results_and_bodies_nested_in_anything(app, Money, five):
    with harness(app) as h:
        for number, (annotation, value) in enumerate(
            shapes(Money, five)[: -2 if IS_TOO_OLD else None]
        ):
            echo, got = echo_of(app, annotation), []
            app.consumer(f"q{number}")(_taking(annotation, got))
            handle = echo.enqueue(value)
            app.queue(f"q{number}").send(value)
            for message in (*h.sent("default"), *h.sent(f"q{number}")):
                assert "5 EUR" in message.body and "amount" not in message.body
            assert h.enqueued(echo) == [{"value": value}]
            h.run()
            assert [handle.result(), *got] == [value, value]


def _taking(annotation, got):
    def take(value: annotation):
        got.append(value)

    return take


def test_a_time_beside_one_keeps_its_zone(app, Money, five):
    Line, line = shapes(Money, five)[5]
    with harness(app) as h:
        (echo := echo_of(app, Line)).enqueue(line)
        assert h.enqueued(echo)[0]["value"].at.tzinfo is line.at.tzinfo


def test_workflows(app, Money, five):
    paid, child = Signal("paid", Money), echo_of(app, Money)

    def quote() -> list[Money]:
        return [five]

    @app.workflow
    def bill(flow: Flow, price: Money) -> list[Money]:
        signals = [flow.wait(f"paid-{n}", paid) for n in range(3)]
        return [*flow.step("quote", quote), flow.call("child", child.prepare(price)), *signals]

    with harness(app) as h:
        handle = bill.enqueue(five)
        handle.signal(paid, five)
        app.admin.signal(handle.id, paid, five)
        app.admin.signal(handle.id, "paid", "5 EUR")
        h.run()
        assert handle.result() == [five] * 5


@pytest.mark.parametrize("Money", [Plain])
def test_streams_events_remote_jobs_and_keys(app, Money, five):
    app.queue("prices").send([five])
    with app.stream("prices", list[Money]) as prices:
        message = next(prices)
        assert message.value == [five]
        message.ack()

    @app.job(once=lambda price: price)
    def job(price: Money): ...

    app.consumer("bus")(_taking(Message[EventBridgeEvent[Money]], got := []))
    with harness(app) as h:
        event = {"id": "1", "detail-type": "x", "source": "x", "time": h.now, "detail": five}
        app.queue("bus").send(event)
        (remote := app.remote("Pay", queue="go")).enqueue(price=five)
        job.enqueue(five), job.enqueue(five)
        assert h.run().success == 2
        assert (got[0].value.detail, h.enqueued(remote)) == (five, [{"price": "5 EUR"}])


@needs_models
def test_two_apps_may_differ(Money, five):
    Order, order = shapes(Money, five)[12]
    apps = {unit: App(codecs={Money: codec_of(Money, unit)}) for unit in ("EUR", "USD")}
    for unit, app in apps.items():
        with harness(app) as h:
            echo_of(app, Order).enqueue(order)
            app.queue("orders").send(order)
            assert all(f"5 {unit}" in h.sent(queue)[0].body for queue in ("default", "orders"))


@pytest.mark.skipif(not IS_TOO_OLD, reason="It runs with the lowest versions.")
def test_an_old_pydantic_is_refused_by_name(app, Money, five):
    with pytest.raises(ConfigError, match="pydantic>=2"):
        echo_of(app, shapes(Money, five)[12][0])


def test_an_app_without_the_codec_refuses_the_class(local):
    App(codecs={Plain: codec_of(Plain)})
    with pytest.raises(ConfigError, match=r"App\(codecs="):
        echo_of(local, list[Plain])
    workflow = local.workflow(name="flow")(lambda flow: flow.wait("w", Signal("s", Plain)))
    with harness(local) as h:
        handle = workflow.enqueue()
        h.run(raises=False)
        with pytest.raises(JobFailed, match='Signal "s" cannot carry'):
            handle.result()


class WithoutEquality:
    def __init__(self, amount):
        self.amount = amount


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize("kind", [Plain, Data, WithoutEquality])
def test_a_value_that_would_change_is_refused(kind):
    app = App(codecs={kind: (lambda money: int(money.amount), lambda whole: kind(whole))})
    echo = echo_of(app, list[kind])
    assert echo.prepare([kind(5)])._payload == '{"value":[5]}'
    for wrong in (kind(5.5), 5):
        with pytest.raises(ArgumentError, match=r"value\.0.*would arrive as"):
            echo.prepare([wrong])
    with pytest.raises(ArgumentError, match=r'"value\.0": The codec of \w+ could not write it'):
        echo.prepare([kind(None)])
    with pytest.raises(ArgumentError):
        echo_of(app, Any).prepare(kind(5))


def test_an_enum_and_a_codec_that_returns_another_type():
    app = App(codecs={Colour: (lambda c: c.name, Colour.__getitem__), Plain: (repr, str)})
    assert echo_of(app, Colour).prepare(Colour.RED)._payload == '{"value":"RED"}'
    with pytest.raises(ArgumentError, match="The codec of Plain read it as a str"):
        echo_of(app, Plain).prepare(Plain(1))


@pytest.mark.parametrize("Money", [Plain])
def test_a_body_that_the_codec_cannot_read_is_dead_lettered(app, Money):
    app.consumer("prices")(_taking(list[Money], []))
    with harness(app) as h:
        app.queue("prices").send(["5 EUR", "much"])
        assert h.run(raises=False).retrying == 0
        assert "could not read it" in h.dead()[0].error and "$[1]" in h.dead()[0].error


def test_only_none_may_share_a_union_with_one(app, Money):
    @dataclass
    class Holder:
        price: Money | str

    for annotation in (Money | str, Holder):
        with pytest.raises(ConfigError, match=r"union.*None"):
            echo_of(app, annotation)


def test_a_codec_may_read_a_subclass_and_hide_fields_that_could_not_travel():
    @dataclass
    class Shape:
        unit: Data | Named | Plain | None = None

    class Circle(Shape): ...

    app = App(codecs={Shape: (lambda shape: "circle", lambda name: Circle())})
    with harness(app) as h:
        (echo := echo_of(app, list[Shape | None])).enqueue([Circle()])
        assert h.enqueued(echo) == [{"value": [Circle()]}]


@pytest.mark.parametrize(
    ("codecs", "words"),
    [
        ([Plain], "must be a dict"),
        ({Plain: str}, "must be two functions"),
        ({list[Plain]: (str, str)}, "is not a class"),
        ({datetime: (str, str)}, "cannot change how datetime is written"),
    ],
)
def test_bad_codecs(codecs, words):
    with pytest.raises(ConfigError, match=words):
        App(codecs=codecs)


def test_paths_need_no_codec(local):
    @dataclass
    class Files:
        sizes: dict[Path, int]
        share: PureWindowsPath | None

    with harness(local) as h:
        files, echo = Files({Path("a/b"): 1}, PureWindowsPath(r"c:\x")), echo_of(local, Path)
        handles = echo.enqueue(Path("/é")), echo_of(local, Files).enqueue(files)
        h.run()
        assert [each.result() for each in handles] == [Path("/é"), files]
        for wrong in ("a", 7):
            with pytest.raises(ArgumentError):
                echo.enqueue(wrong)


def test_a_decorator_may_still_supply_a_path(local):
    def with_folder(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(Path("tmp"), *args, **kwargs)

        return wrapper

    @local.job
    @with_folder
    def copy(folder: Path, file: Path) -> Path:
        return folder / file

    with harness(local) as h:
        handle = copy.enqueue(Path("a"))
        h.run()
        assert handle.result() == Path("tmp/a")


@dataclass
class Card:
    number: str
    issuer: "OnlyForTypeCheckers" = None  # noqa: F821


@pytest.fixture
def shop(tmp_path):
    codec = (lambda card: f"card {card.number}", lambda text: Card(text.removeprefix("card ")))
    return App(broker=f"local:{tmp_path}", codecs={Card: codec})


def test_the_types_of_such_a_classs_fields_need_not_be_found(shop):
    got = []

    @shop.job(redact=["token"])
    def renew(card: Card, token: str) -> Card:
        return card

    @shop.consumer("cards")
    def consume(card: Card):
        got.append(card)

    with harness(shop) as h:
        handle = renew.enqueue(Card("4111"), "secret")
        shop.queue("cards").send(Card("4222"))
        h.run()
        assert (handle.result(), got) == (Card("4111"), [Card("4222")])


def test_a_redacted_field_hides_whatever_holds_its_class(shop):
    @shop.job(redact=["number"])
    def pay(cards: list[Card], user: int): ...

    with harness(shop) as h:
        handle = pay.enqueue([Card("4111")], 7)
        h.run()
        assert shop.admin.job(handle.id).arguments == {"cards": "[redacted]", "user": 7}
