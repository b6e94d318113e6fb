"""Puts what trials have shown in the place of what a trace suggests about the batch."""

import dataclasses

from eagerdbg.analysis.why.causes.cause import Fix
from eagerdbg.analysis.why.finding import Finding, batch_role
from eagerdbg.trace import tags
from eagerdbg.trace.events import Proof, ProofKind

_TRIED = {
    ProofKind.INPUTS: "the fault comes again with it, and not with a healthy element in its place",
    ProofKind.ROWS: "the fault needs this, but no single input could be shown to bring it",
    ProofKind.TOGETHER: "these fail together, and none of them does among healthy elements",
    ProofKind.MANY: "many elements fail, each by itself, so no single one is to blame",
    ProofKind.CIRCUMSTANCE: "it looks like the others, and passes with other weights or other random draws",
    ProofKind.CHANCE: "the same records pass when the pipeline makes them again: it draws at random, or has state",
    ProofKind.NO_INPUT: "a batch of healthy elements fails too, so no input is to blame",
}
_SEVERAL = "the fault comes again with each, and not with healthy elements in their places"
_NOT_ALL = "the fault comes again with each, and the batch has more such elements"
_ONLY_PICKS = "the fault needs it, but the value is not its own"
#: These would change all the inputs, or the training, for the sake of one element.
_TOO_WIDE = None, Fix.SCALE_INPUTS, Fix.LOWER_RATE


def _with_culprits(finding: Finding, proof: Proof) -> Finding:
    sources = tags.sources(proof.tag)
    tried = _TRIED[proof.how] if len(sources) == 1 else _SEVERAL
    return dataclasses.replace(
        finding,
        sources=sources,
        proved=True,
        tried=tried if proof.is_complete else _NOT_ALL,
        fix=Fix.REPAIR_INPUT.value if finding.fix in _TOO_WIDE else finding.fix,
    )


def applied(finding: Finding, proof: Proof) -> Finding:
    role = batch_role(finding)
    is_beside = role == "beside"
    finding = dataclasses.replace(
        finding, sources=(), rows=tuple(proof.rows), part=proof.part, tried=_TRIED[proof.how], _batch_role="one_of"
    )
    if proof.how is ProofKind.INPUTS and not is_beside:
        return _with_culprits(finding, proof)
    if finding.fix == Fix.REPAIR_INPUT and proof.how is not ProofKind.ROWS and not is_beside:
        finding = dataclasses.replace(finding, fix=None)
    if proof.how is ProofKind.NO_INPUT or (proof.how is ProofKind.MANY and role in ("beside", "innocent")):
        return dataclasses.replace(finding, _batch_role="innocent")
    if proof.how is ProofKind.INPUTS:
        finding = dataclasses.replace(finding, tried=_ONLY_PICKS)
    return dataclasses.replace(finding, suspects=tags.sources(proof.tag))
