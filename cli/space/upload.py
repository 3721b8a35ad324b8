"""Creates or updates a Space on the hub, in one commit."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, SpaceHardware, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RepositoryNotFoundError

from cli.options import UsageError
from cli.space import models
from cli.space.bundle import Bundle
from cli.space.installation import PACKAGES

ZERO_GPU = SpaceHardware.ZERO_A10G  # the name has outlived the card
_NEW_SPACE = {".gitattributes", "README.md"}
_MARK = "engines/catalog.toml"
_OUR_FOLDERS = tuple(f"{folder}/" for folder in (*PACKAGES, models.FOLDER))


class Space:
    """Each method raises `UsageError` for what the hub refuses."""

    def __init__(self, name: str) -> None:
        if not (token := get_token()):
            raise UsageError("Deploying needs a token that can write. Run `hf auth login`, or set HF_TOKEN.")
        self._name, self._hub = name, HfApi(token=token)
        self.url = f"{self._hub.endpoint}/spaces/{name}"
        with self._explained():
            try:
                info = self._hub.space_info(name)
            except RepositoryNotFoundError:
                info = None
        self.exists = info is not None
        self._files: Collection[str] = [file.rfilename for file in info.siblings or ()] if info else []
        self.is_private = bool(info and info.private)

    @property
    def holds_another_app(self) -> bool:
        return _MARK not in self._files and not set(self._files) <= _NEW_SPACE

    def create(self, hardware: SpaceHardware | None, private: bool) -> SpaceHardware:
        """With no `hardware`, whichever the account may have at no hourly cost: CPU Basic, or else ZeroGPU."""
        with self._explained():
            if hardware is None:
                try:
                    return self._create(SpaceHardware.CPU_BASIC, private)
                except HfHubHTTPError as error:
                    if error.response.status_code != httpx2.codes.PAYMENT_REQUIRED:
                        raise
            return self._create(hardware or ZERO_GPU, private)

    def make_private(self) -> None:
        with self._explained():
            self._hub.update_repo_settings(self._name, private=True, repo_type="space")

    def move_to(self, hardware: SpaceHardware) -> None:
        with self._explained():
            self._hub.request_space_hardware(self._name, hardware)

    def upload(self, files: Bundle) -> list[str]:
        """Returns the names removed: what an earlier run could have sent. The host's other files stay."""
        ours = (name for name in self._files if name.startswith(_OUR_FOLDERS) or name == models.CATALOG)
        stale = [name for name in ours if name not in files]
        with self._explained():
            operations = [CommitOperationDelete(name) for name in stale]
            additions = [CommitOperationAdd(name, file) for name, file in files.items()]
            self._hub.create_commit(
                self._name, [*operations, *additions], commit_message="Deploy Terrarium", repo_type="space"
            )
        return stale

    def _create(self, hardware: SpaceHardware, private: bool) -> SpaceHardware:
        self._hub.create_repo(
            self._name, repo_type="space", space_sdk="gradio", space_hardware=hardware, private=private or None
        )
        return hardware

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, httpx2.HTTPError, RuntimeError, ValueError) as error:
            # A large file's failure comes wrapped in a RuntimeError.
            cause = error.__cause__ if isinstance(error.__cause__, HfHubHTTPError) else error
            raise UsageError(" ".join(self._explain(cause).split())) from error

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set, so the hub cannot be reached. Unset it and try again."
        if isinstance(error, httpx2.TransportError):
            return f"The hub could not be reached ({type(error).__name__}). Check the connection and try again."
        if not isinstance(error, HfHubHTTPError):
            return f"The upload failed, and the Space's files are as they were: {error}"
        said = f" The hub says: {error.server_message}" if error.server_message else ""
        match error.response.status_code:
            case 401:
                return "The hub does not accept the token. Run `hf auth login` again, or correct HF_TOKEN."
            case 402:
                return (
                    "This Space needs a paid plan. A free account may have two Spaces, "
                    f"both on ZeroGPU (--hardware zerogpu).{said}"
                )
            case 403:
                return f"The hub refused to change {self._name}. The token must be able to write there.{said}"
            case status:
                return f"The hub answered {status} for {self._name}.{said}"
