"""The Tokenizer type, its pre-tokenizers, and loading it from anywhere."""
