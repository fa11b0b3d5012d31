// One clip plays at a time.

let playing = null;

function stopAudio() {
  playing?.pause();
}

function playButton([url, start, end]) {
  let audio = null;
  const play = button("Play", () => {
    const wasPlaying = audio && !audio.paused;
    stopAudio();
    if (wasPlaying) return;
    playing = audio = new Audio(start || end ? `${url}#t=${start}${end ? `,${end}` : ""}` : url);
    audio.onplay = () => (play.textContent = "Stop");
    audio.onpause = () => (play.textContent = "Play");
    audio.play().catch((error) => {
      if (error.name !== "AbortError") play.textContent = "Cannot play the audio file";
    });
  });
  return play;
}
