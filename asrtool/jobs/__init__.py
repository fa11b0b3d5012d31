"""Work on many utterances, in shards: here, in local processes, under Slurm or by Kaldi's launchers."""
