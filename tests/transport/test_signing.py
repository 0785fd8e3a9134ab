from datetime import UTC, datetime

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from suisha._transport.sdk import Keys
from suisha._transport.signing import Signer

URLS = [
    "https://sqs.eu-west-1.amazonaws.com",
    "https://sqs.eu-west-1.amazonaws.com:443/",
    "http://127.0.0.1:9324",
    "http://[::1]:9324/queues/v1",
]
secrets = st.text("abcXYZ019+/=", min_size=1)


@given(st.sampled_from(URLS), st.binary(), secrets, st.none() | secrets, st.integers(0, 2**32))
def test_the_signature_is_botocores(url, body, secret, token, now):
    signer = Signer(url, "eu-west-1", "sqs")
    signer.headers(Keys("old", "old", "old"), "AmazonSQS.Other", b"", now)
    lines = signer.headers(Keys("AKID", secret, token), "AmazonSQS.SendMessage", body, now)
    ours = dict(map(str.strip, line.split(":", 1)) for line in lines.splitlines())

    unsigned = {name: v for name, v in ours.items() if name not in ("authorization", "host")}
    request = AWSRequest("POST", url, unsigned, body)
    request.context["timestamp"] = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}"
    auth = SigV4Auth(Credentials("AKID", secret, token), "sqs", "eu-west-1")
    text = auth.string_to_sign(request, auth.canonical_request(request))
    auth._inject_signature_to_request(request, auth.signature(text, request))
    assert ours["authorization"] == request.headers["Authorization"]


def test_keys_do_not_show_their_secrets():
    assert repr(Keys("AKID", "hush", "hush")) == "Keys(AKID)"
