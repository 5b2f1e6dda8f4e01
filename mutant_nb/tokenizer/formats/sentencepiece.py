"""SentencePiece's model file, to and from the models of `tokenizers`."""

import json
from collections.abc import Iterable
from pathlib import Path

import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, models, normalizers

from mutant_nb.errors import InputError
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.assemble import gap_name
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.control import Config, roles_in
from mutant_nb.tokenizer.parsed import as_character_unigram
from mutant_nb.tokenizer.segmenter import SPACE_MARKER, Added, Backend

ENGINE = "SentencePiece"

_MARK = "written by mutant-nb"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)


def model_proto(
    pieces: Iterable[tuple[str, float, int]],
    kind: str,
    prefix: bool,
    marks: bool,
    roles: dict[str, str],
) -> bytes:
    """`marks` says whether pieces write a space as `▁`, and `prefix` whether a text gets one."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    model = ModelProto()
    for piece, score, piece_kind in pieces:
        model.pieces.add(piece=piece, score=score, type=piece_kind)
    spec, text = model.trainer_spec, model.normalizer_spec
    spec.model_type, spec.model_prefix = TrainerSpec.ModelType.Value(kind), _MARK
    spec.vocab_size = len(model.pieces)
    spec.byte_fallback = any(piece.type == _BYTE for piece in model.pieces)
    for role in sorted(roles.keys() & {"bos", "eos", "pad"}):
        setattr(spec, f"{role}_piece", roles[role])
    text.name, text.remove_extra_whitespaces = "identity", False
    text.add_dummy_prefix, text.escape_whitespaces = prefix, marks
    return bytes(model.SerializeToString())


def converted_bpe(backend: SentencePieceBackend) -> HuggingFaceBackend | None:
    """A BPE with byte fallback as `tokenizers` has it, with the same ids. None for another kind."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    model = ModelProto.FromString(backend.files()["tokenizer.model"])
    spec, text, pieces = model.trainer_spec, model.normalizer_spec, model.pieces
    if (
        spec.model_type != TrainerSpec.BPE
        or not spec.byte_fallback
        or spec.treat_whitespace_as_suffix
    ):
        return None
    scores = {piece.piece: piece.score for piece in pieces if piece.type == _NORMAL}
    # Any two neighbours that spell a piece are joined. Of equals, the one on the left grows first.
    merges = sorted(
        (
            (p[:cut], p[cut:])
            for p in scores
            for cut in range(1, len(p))
            if p[:cut] in scores and p[cut:] in scores
        ),
        key=lambda pair: (-scores["".join(pair)], -len(pair[0])),
    )
    ids = {piece.piece: index for index, piece in enumerate(pieces)}
    unknown = pieces[backend.unknown_id].piece
    library = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    steps = (
        [normalizers.Precompiled(text.precompiled_charsmap)] if text.precompiled_charsmap else []
    )
    back = [decoders.ByteFallback(), decoders.Fuse()]
    if text.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
    if text.add_dummy_prefix:
        steps.append(normalizers.Prepend(" "))
        back.append(decoders.Strip(" ", 1))
    if text.escape_whitespaces:
        steps.append(normalizers.Replace(" ", SPACE_MARKER))
        back.insert(0, decoders.Replace(SPACE_MARKER, " "))
    library.normalizer, library.decoder = normalizers.Sequence(steps), decoders.Sequence(back)
    added = ids | json.loads(backend.files().get("added_tokens.json", "{}"))
    special, own = backend.special_tokens, {p.piece for p in pieces if p.type == _USER_DEFINED}
    return HuggingFaceBackend(library).with_added(
        [
            Added(
                t,
                n,
                {"special": t in special, "normalized": t in own and not text.add_dummy_prefix},
            )
            for t, n in added.items()
            if t in special or t in own or t not in ids
        ]
    )


def obstacles(backend: Backend) -> list[str]:
    if isinstance(backend, SentencePieceBackend):
        added = len(backend.files()) > 1
        return ["Its added tokens are not part of the model. Use save, which keeps them."] * added
    if not (model := as_character_unigram(backend)) or not model.pieces:
        raise InputError(
            "It is not a Unigram model of ours. Train 'fewest_tokens' or 'unigram_lm' "
            "with portable=True."
        )
    found = ["has a normaliser that SentencePiece lacks"] * bool(model.normalizers)
    if model.is_shortest_path:
        has_runs = any(map(assemble.is_block, model.pieces.values()))
        found += ["has tokens such as '----', which SentencePiece puts in another order"] * has_runs
    elif len(model.cuts) > 1:  # one cut only keeps text from spelling a reserved piece
        found.append("cuts text by a regex, which SentencePiece cannot")
    name = "fewest_tokens" if model.is_shortest_path else "unigram_lm"
    return [f"It {' and '.join(found)}. Pass algorithm={name!r}, portable=True."] if found else []


def write(path: Path, backend: Backend, config: Config, name: str) -> None:
    if not (model := as_character_unigram(backend)):
        path.write_bytes(backend.files()["tokenizer.model"])
        return
    # SentencePiece adds in 32 bits, which keeps the last digit only of a whole number.
    scores = (
        [round(s * assemble.UNITS) for s in model.scores]
        if model.is_shortest_path
        else model.scores
    )
    kinds = dict.fromkeys(model.byte_ids, _BYTE) | {model.unknown: _UNKNOWN}
    kinds = {
        n: _CONTROL if special else _USER_DEFINED for n, special in model.added.items()
    } | kinds
    pieces = [
        (gap_name(n), score, _UNUSED) if "\0" in token else (token, score, kinds.get(n, _NORMAL))
        for n, (token, score) in enumerate(zip(model.tokens, scores, strict=True))
    ]  # the format cannot hold NUL
    path.write_bytes(model_proto(pieces, "UNIGRAM", False, False, roles_in(config)))


def run(path: Path, backend: Backend, texts: list[str]) -> list[list[int]]:
    return list(sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes()).encode(texts))
