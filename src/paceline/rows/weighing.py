"""From the members' outputs on held-out rows to the blend that is delivered, and how each does alone."""

from dataclasses import dataclass

from paceline.config.schema import Config
from paceline.config.stated import Values
from paceline.rows.blend import Member
from paceline.rows.column import of_column
from paceline.rows.cross_fitting import cross_fit
from paceline.rows.decisions import Decider, Hierarchy, calibrated, leaning
from paceline.rows.members.kinds import NETWORK
from paceline.rows.members.mixing import Mix, mix
from paceline.rows.scoring import Predicted
from paceline.rows.validation import Pass, Scored


@dataclass(frozen=True)
class Blended:
    valid: Scored
    judges: list[Member]
    """The members that have earned a weight, with all their fits."""
    weights: dict[str, dict[str, float]]
    """By member, and then by each head that it serves."""
    alone: dict[str, Scored]

    def members(self) -> list[Member]:
        """As they are stored."""
        return [member.trimmed() for member in self.judges]

    def network_gain(self) -> float:
        """The share by which the blend's loss is below that of the best other member alone."""
        heads = self.weights[NETWORK].keys()
        whole = [name for name, own in self.weights.items() if name != NETWORK and own.keys() == heads]
        losses = [
            own.board.metrics()["loss"] or 0.0 for own in (self.valid, *(self.alone[name] for name in whole))
        ]
        return 1 - losses[0] / min(losses[1:]) if whole and all(losses) else 1.0

    def account(self, seconds: dict[str, float]) -> dict[str, Values]:
        account = {}
        for name, weights in self.weights.items():
            result = self.alone[name].board.result()
            if len(weights) < len(result["heads"]):
                result = {"rows": result["rows"], "heads": {head: result["heads"][head] for head in weights}}
            account[name] = {"weights": weights, "valid": result, "seconds": seconds[name]}
        return account


def weigh(
    valid: Pass, members: list[Member], plain: Decider, config: Config, hierarchies: list[Hierarchy]
) -> Blended:
    serving: dict[str, list[str]] = {NETWORK: list(config.heads)}
    for member in members:
        serving.setdefault(member.name, []).append(member.head)

    def mixes_on(sample: Predicted) -> tuple[Decider, dict[str, Mix]]:
        decider, mixes = leaning(plain, config.calibrate, sample.outputs, sample.batch), {}
        for head in dict.fromkeys(member.head for member in members):
            targets = plain.layout.heads[head].targets(of_column(sample.batch, head), config.heads[head])
            assert targets
            names = [
                name for name, heads in serving.items() if head in heads and name in config.blend.members
            ]
            mixes[head] = mix(
                {name: decider.scores_of(name, head, sample.outputs) for name in names}, targets
            )
        return decider.adding(mixes={head: found.factors for head, found in mixes.items()}), mixes

    def finished(decider: Decider, sample: Predicted = valid.sample) -> Decider:
        return calibrated(decider, config.calibrate, hierarchies, sample.outputs, sample.batch)

    decider, mixes = mixes_on(valid.sample)
    solos = [{head: {name: 1.0} for head in heads if head in mixes} for name, heads in serving.items()]
    whole, *alone = valid.score(
        finished(decider),
        *(finished(decider.adding(mixes=solo)) for solo in solos),
        cross_fitted=cross_fit(valid.sample, plain, lambda rows: finished(mixes_on(rows)[0], rows)),
    )
    weights = {
        name: {head: mixes[head].weights.get(name, 0.0) if head in mixes else 1.0 for head in heads}
        for name, heads in serving.items()
    }
    earning = [member for member in members if weights[member.name][member.head]]
    return Blended(whole, earning, weights, dict(zip(serving, alone, strict=True)))
