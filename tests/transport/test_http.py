"""Replies as servers and proxies really frame them."""

import asyncio
import base64
import contextlib
import socket
import ssl

import pytest
import trustme
import uvloop

from suisha import BrokerError
from suisha._transport.dialling import Dialler
from suisha._transport.http import Http
from suisha._transport.sdk import Endpoint

PLAIN = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nnext"
HANG_UP = b""


@contextlib.asynccontextmanager
async def server(script, heads, tls=None, *, host="127.0.0.1", port=0, is_secure=False):
    """It answers each request with the next list of the script: bytes to write, or a pause.

    With `tls`, it is also a proxy, and the server at the end of its tunnels.
    """

    async def serve(reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                heads.append(head)
                if head.startswith(b"CONNECT") and tls:
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await writer.start_tls(tls)
                    continue
                for step in script.pop(0):
                    if step == HANG_UP:
                        return
                    writer.write(step) if isinstance(step, bytes) else await asyncio.sleep(step)

    async with await asyncio.start_server(
        serve, host, port, ssl=tls if is_secure else None
    ) as listener:
        yield f"{f'[{host}]' if ':' in host else host}:{listener.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def client(url, proxy=None, tls=None):
    async def post():
        return (await http.post("host: lab\r\n", b"", 30)).body

    http = Http(Endpoint(url, "", proxy, tls))
    try:
        yield post
    finally:
        await http.close()


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


def certified(*names):
    """Returns a server's context for those names, and a client's that trusts it."""
    authority = trustme.CA()
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert(*names).configure_cert(serving)
    authority.configure_trust(trusting)
    return serving, trusting


def name_is(monkeypatch, addresses):
    """Stands in for DNS, for the name sqs.test alone."""
    real = socket.getaddrinfo

    def resolve(host, *others, **options):
        if host != "sqs.test":
            return real(host, *others, **options)
        if not (found := addresses()):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [each for address in found for each in real(address, *others, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [
                b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n",
                0.01,
                b"1\r\nb\r\n0\r\n\r\n",
            ],
            b"ab",
        ),
        ([b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nab", HANG_UP], b"ab"),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", 0.01, PLAIN.replace(b"next", b"abcd")], b"abcd"),
        ([PLAIN.replace(b"4", b"3000000").replace(b"next", b"x" * 3_000_000)], b"x" * 3_000_000),
        ([PLAIN.replace(b"\r\n", b"\n")], b"next"),
        ([PLAIN.replace(b"OK\r\n", b"OK\r\nvia: a\x01\r\n b\r\n")], b"next"),
        ([b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1 \r\na\r\n0\r\n\r\n"], b"a"),
        ([PLAIN[:-1], HANG_UP], BrokerError),
        (
            [b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n", HANG_UP],
            BrokerError,
        ),
        ([b"HTTP/1.1 200 OK\r\ncontent-le", HANG_UP], BrokerError),
        ([b"SSH-2.0\r\n\r\n"], BrokerError),
        ([HANG_UP], BrokerError),
        ([2, PLAIN.replace(b"next", b"late")], TimeoutError),
    ],
    ids=[
        "chunked",
        "until close",
        "interim",
        "large",
        "bare line feeds",
        "sloppy header",
        "sloppy chunk",
        "cut",
        "cut chunks",
        "cut head",
        "not http",
        "none",
        "late",
    ],
)
def test_each_request_gets_its_own_reply(run, steps, expected):
    async def ask(http, patience):
        try:
            return (await http.post("host: lab\r\n", b"", patience))[2]
        except (BrokerError, TimeoutError) as error:
            return type(error)

    async def main():
        async with server([steps, [PLAIN]], []) as address:
            http = Http(Endpoint(f"http://{address}", "", None, None))
            answers = [await ask(http, 1 if expected is TimeoutError else 30), await ask(http, 30)]
            await http.close()
            return answers

    assert run(main()) == [expected, b"next"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxys_login_goes_to_the_proxy_alone(run, scheme):
    (serving, trusting), heads = certified("localhost"), []

    async def main():
        async with server([[PLAIN], [PLAIN]], heads, serving) as address:
            tls = trusting if scheme == "https" else None
            async with client(f"{scheme}://localhost:9", f"http://me:p%40w@{address}", tls) as post:
                assert [await post(), await post()] == [b"next"] * 2

    run(main())
    seen = [(head.split()[1], base64.b64encode(b"me:p@w") in head) for head in heads]
    tunnelled = [(b"localhost:9", True), (b"/", False), (b"/", False)]
    assert seen == (tunnelled if scheme == "https" else [(b"http://localhost:9", True)] * 2)


@pytest.mark.parametrize("pause", [[], [0.1]], ids=["with the reply", "later"])
@pytest.mark.parametrize("stray", [PLAIN.replace(b"next", b"mine"), b"HTTP/1.1 408", b"\x00junk"])
def test_what_a_server_says_unasked_is_no_ones_reply(run, stray, pause):
    async def main():
        async with (
            server([[PLAIN, *pause, stray] if pause else [PLAIN + stray], [PLAIN]], []) as address,
            client(f"http://{address}") as post,
        ):
            assert await post() == b"next"
            await asyncio.sleep(1 if pause else 0)
            assert await post() == b"next"

    run(main())


@pytest.mark.parametrize("limit", [None, "_LONGEST_IDLE", "_LONGEST_LIFE"])
def test_a_connection_is_kept_until_it_is_old_and_then_follows_dns(run, monkeypatch, limit):
    places = iter(["127.0.0.1", "127.0.0.2", "127.0.0.2"])
    monkeypatch.setattr("suisha._transport.dialling._ADDRESS_LIFE", 0)
    name_is(monkeypatch, lambda: [next(places)])
    if limit:
        monkeypatch.setattr(f"suisha._transport.http.{limit}", 0)

    async def main():
        moved = [[PLAIN.replace(b"next", b"away")]]
        async with server([[PLAIN], [PLAIN]], []) as address:
            port = int(address.partition(":")[2])
            async with (
                server(moved, [], host="127.0.0.2", port=port),
                client(f"http://sqs.test:{port}") as post,
            ):
                return [await post(), await post()]

    assert run(main()) == [b"next", b"away" if limit else b"next"]


def test_an_address_that_refuses_or_says_nothing_is_passed_over(run, monkeypatch):
    name_is(monkeypatch, lambda: ["127.0.0.3", "127.0.0.2", "127.0.0.1"])

    async def main():
        async with server([[PLAIN]], []) as address:
            place = "127.0.0.2", int(address.partition(":")[2])
            # Once its backlog is full, a listener does not answer.
            with socket.create_server(place, backlog=0), socket.create_connection(place):
                async with client(f"http://sqs.test:{place[1]}") as post:
                    return await post()

    assert run(main()) == b"next"


def test_a_name_that_cannot_be_resolved_is_asked_for_again(run, monkeypatch):
    answers = iter([[], ["127.0.0.1"]])
    name_is(monkeypatch, lambda: next(answers))

    async def main():
        async with (
            server([[PLAIN]], []) as address,
            client(f"http://sqs.test:{address.partition(':')[2]}") as post,
        ):
            with pytest.raises(BrokerError, match=r"Cannot reach .*not known") as raised:
                await post()
            assert (raised.value.transient, raised.value.maybe_applied) == (True, False)
            return await post()

    assert run(main()) == b"next"


def test_ipv6_works_directly_and_through_a_tunnel(run):
    serving, trusting = certified("::1")

    async def main():
        async with (
            server([[PLAIN], [PLAIN]], heads := [], serving, host="::1") as address,
            client(f"http://{address}") as direct,
            client("https://[::1]:9", f"http://{address}", trusting) as tunnelled,
        ):
            return await direct(), await tunnelled(), heads[1].split()[1]

    assert run(main()) == (b"next", b"next", b"[::1]:9")


def test_a_proxy_may_itself_speak_tls_and_the_servers_name_is_still_checked():
    """On uvloop alone: before 3.11.8, asyncio mishandles a failed handshake inside TLS."""
    serving, trusting = certified("127.0.0.1", "sqs.test")

    async def main():
        async with server([[PLAIN]], [], serving, is_secure=True) as address:
            async with client("https://sqs.test", f"https://{address}", trusting) as post:
                assert await post() == b"next"
            async with client("https://other.test", f"https://{address}", trusting) as post:
                with pytest.raises(BrokerError, match=r"not trusted.*Hostname mismatch"):
                    await post()

    uvloop.run(main())


@pytest.mark.parametrize(("status", "transient"), [(407, False), (503, True)])
def test_a_proxys_refusal_is_told_without_its_password(run, status, transient):
    async def main():
        refusal = f"HTTP/1.1 {status} No\r\ncontent-length: 4\r\n\r\nnope".encode()
        async with (
            server([[refusal]], []) as address,
            client(
                "https://sqs.test", f"http://me:hunter2@{address}", certified("sqs.test")[1]
            ) as post,
        ):
            with pytest.raises(BrokerError, match=f"The proxy answered {status}") as raised:
                await post()
        return raised.value

    error = run(main())
    assert (error.transient, "hunter2" in str(error)) == (transient, False)


@pytest.mark.parametrize(
    "proxy", ["socks5://127.0.0.1:9", "http://me:hunter2/@127.0.0.1", "http://"]
)
def test_a_proxy_that_cannot_be_used_is_named(proxy):
    with pytest.raises(BrokerError, match="Check HTTPS_PROXY") as raised:
        Http(Endpoint("http://127.0.0.1:9", "", proxy, None))
    assert "hunter2" not in str(raised.value)


def test_a_handshake_that_hangs_and_an_endless_reply_are_given_up(run, monkeypatch):
    monkeypatch.setattr("suisha._transport.dialling._CONNECT_TIMEOUT", 0.5)

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"https://127.0.0.1:{silent.getsockname()[1]}"
            async with client(url, tls=certified("127.0.0.1")[1]) as post:
                with pytest.raises(BrokerError, match="no answer came"):
                    await post()
        monkeypatch.undo()
        monkeypatch.setattr("suisha._transport.connection.LARGEST_REPLY", 2**20)
        async with (
            server([[b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 2**21]], []) as address,
            client(f"http://{address}") as post,
        ):
            with pytest.raises(BrokerError, match="over 1 MiB"):
                await post()

    run(main())


def test_a_request_that_is_given_up_is_not_delivered_later():
    body = b"x" * 30_000_000

    async def run(listener):
        http = Http(Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}", "", None, None))
        with pytest.raises(TimeoutError):
            await http.post("host: lab\r\n", body, 1)
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            assert len(await asyncio.to_thread(stream.read)) < len(body)
        await http.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(run(listener))


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (":token", b":token"),
        ("u:p%C3%A4", b"u:p\xe4"),
        ("u:p%E4", b"u:p\xe4"),
        ("u:水", "u:水".encode()),
    ],
)
def test_a_proxys_login_is_sent_as_the_first_release_sent_it(typed, sent):
    dialler = Dialler(Endpoint("http://127.0.0.1:9", "", f"http://{typed}@127.0.0.1:9", None))
    assert base64.b64decode(dialler.proxy_login.split()[-1]) == sent


def test_a_proxys_url_that_cannot_be_parsed_is_explained_without_its_password():
    with pytest.raises(BrokerError, match="password escaped") as refused:
        Dialler(Endpoint("http://127.0.0.1:9", "", "http://u:[secret@127.0.0.1:9", None))
    assert "secret" not in str(refused.value)


def test_each_request_has_its_own_deadline(run):
    async def main():
        async with server([[6, PLAIN], [6, PLAIN], [2.5, PLAIN]], heads := []) as address:
            http, posts = Http(Endpoint(f"http://{address}", "", None, None)), []
            for timeout in (2, 1, 30):
                posts.append(asyncio.create_task(http.post("host: lab\r\n", b"", timeout)))
                while len(heads) < len(posts):
                    await asyncio.sleep(0.01)
            answers = await asyncio.gather(*posts, return_exceptions=True)
            await http.close()
            return [type(each).__name__ for each in answers]

    assert run(main()) == ["TimeoutError", "TimeoutError", "Reply"]
