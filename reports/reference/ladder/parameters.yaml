# The settings of these runs, for `papermill notebooks/ladder.ipynb out.ipynb -f THIS_FILE`.
seeds: 2
tokenizers: ""
variants:
  bpe_frequency: &usual {algorithm: bpe_frequency, normalizer: nfkc, min_count: 1}
  mutant: {<<: *usual, algorithm: mutant}
  mutant_plus: &plus
    <<: *usual
    algorithm: mutant_plus
    trainer_version: 1
    pretokenizer: indic
    burst: 0.35
    likeliest: false
    alphabet: ""
  unigram_lm: {<<: *usual, algorithm: unigram_lm}
  subwords only: {<<: *plus, superwords: 0, likeliest: true}
