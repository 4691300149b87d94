"""What Arrow's S3 client cannot do: read in one request, delete in bulk, and write on a condition."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

_DELETED_AT_ONCE = 1000


class Bucket:
    """Paths begin with the bucket's name, as Arrow's do. Failures are `OSError`."""

    def __init__(self, arrow: Any, connections: int) -> None:
        settings, session = arrow.__reduce__()[1][0], botocore.session.get_session()
        endpoint = settings["endpoint_override"] or None
        if endpoint and "://" not in endpoint:
            endpoint = f"{settings['scheme']}://{endpoint}"
        with _as_os_errors():
            config = Config(
                max_pool_connections=connections,
                signature_version=None if session.get_credentials() else UNSIGNED,
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                retries={"mode": "standard"},
                connect_timeout=10,
            )
            self._client = session.create_client("s3", arrow.region, endpoint_url=endpoint, config=config)

    def get(self, path: str) -> tuple[bytes, str]:
        """The content, and the tag of this version."""
        with _as_os_errors():
            reply = self._client.get_object(**_object(path))
            return reply["Body"].read(), reply["ETag"]

    def put_if(self, path: str, content: bytes, tag: str | None) -> bool:
        """Only over the version with this tag or, for None, only if there is none."""
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with _as_os_errors():
            try:
                self._client.put_object(**_object(path), Body=content, **condition)
            except ClientError as error:
                if _status(error) in (404, 409, 412):
                    return False
                if _status(error) != 501:
                    raise
                # Some stores that speak S3 have no conditions.
                self._client.put_object(**_object(path), Body=content)
        return True

    def delete(self, paths: Sequence[str]) -> None:
        with _as_os_errors():
            for start in range(0, len(paths), _DELETED_AT_ONCE):
                keys = [{"Key": _object(path)["Key"]} for path in paths[start : start + _DELETED_AT_ONCE]]
                request = {"Bucket": _object(paths[0])["Bucket"], "Delete": {"Objects": keys, "Quiet": True}}
                if errors := self._client.delete_objects(**request).get("Errors"):
                    raise OSError(f"Cannot delete {errors[0]['Key']}: {errors[0]['Code']}")


def _object(path: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), path.split("/", 1), strict=True))


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise (FileNotFoundError if _status(error) == 404 else OSError)(str(error)) from None
    except BotoCoreError as error:
        raise OSError(str(error)) from None
