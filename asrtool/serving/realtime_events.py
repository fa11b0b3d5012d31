"""What the client of a live session sends. Fields that are not named here are passed over."""

from typing import Annotated, Literal

from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter

from asrtool.audio.limits import SAMPLE_RATES
from asrtool.inference.stream import ENDPOINT_SECONDS, LONGEST_ENDPOINT_SECONDS
from asrtool.serving.service import Hints

# OpenAI's models of these names write while someone speaks, and leave the end of a turn to the client.
LIVE_MODELS = ("gpt-live-transcribe", "gpt-realtime-whisper")


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = Field(default=24_000, ge=SAMPLE_RATES[0], le=SAMPLE_RATES[-1])

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else 8000


class Transcription(Hints):
    model: str | None = None

    @property
    def is_live(self) -> bool:
        return (self.model or "").startswith(LIVE_MODELS)


class TurnDetection(BaseModel):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    silence_duration_ms: int = Field(
        default=round(1000 * ENDPOINT_SECONDS), gt=0, le=1000 * LONGEST_ENDPOINT_SECONDS
    )


class AudioInput(BaseModel):
    format: Format = Format()
    transcription: Transcription = Transcription()
    turn_detection: TurnDetection | None = TurnDetection()

    def updated(self, update: "AudioInput") -> "AudioInput":
        """With the fields that `update` names."""
        changes = {name: getattr(update, name) for name in update.model_fields_set}
        if "transcription" in changes:
            named = update.transcription.model_dump(exclude_unset=True)
            changes["transcription"] = self.transcription.model_copy(update=named)
        implied = {"turn_detection": None} if update.transcription.is_live else {}
        return self.model_copy(update=implied | changes)


class Audio(BaseModel):
    input: AudioInput = AudioInput()


class SessionSettings(BaseModel):
    audio: Audio = Audio()
    # The API's beta named the format here. Passing that over would turn telephone audio into noise.
    input_audio_format: Literal["pcm16"] = "pcm16"


class Update(BaseModel):
    type: Literal["session.update"]
    session: SessionSettings


class Append(BaseModel):
    type: Literal["input_audio_buffer.append"]
    audio: Base64Bytes


class Commit(BaseModel):
    type: Literal["input_audio_buffer.commit"]


class Clear(BaseModel):
    type: Literal["input_audio_buffer.clear"]


class Identified(BaseModel):
    """Any event. An error names the event that caused it."""

    event_id: str | None = None


ClientEvent = Update | Append | Commit | Clear
CLIENT_EVENT = TypeAdapter[ClientEvent](Annotated[ClientEvent, Field(discriminator="type")])
