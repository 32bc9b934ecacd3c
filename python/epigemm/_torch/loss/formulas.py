"""The epilogues that compute logits, and the passes between them. A value for each token is [tokens, 1].

own      the logit of the token's label
margin   the log of the other words' odds against the label, whose softplus is the plain loss
total    the logsumexp of all the token's logits
shift    what is subtracted from the token's logits before their exponentials are stored
hard     the weight of the label in the token's target distribution
spread   what label smoothing adds to that distribution for each word; `soft` is its sum
"""

from .settings import LARGEST_EXPONENT, Settings


def _row_sum(value: str) -> str:
    return f"sum({value}, dim=-1, keepdim=True)"


class Formulas:
    def __init__(self, settings: Settings, has_bias: bool, operand_type: str, logits_type: str | None) -> None:
        self._settings, self._has_bias, self._type = settings, has_bias, operand_type
        self.may_overflow = settings.cap is None
        """Whether the exponentials need a shift."""
        self._extras = f", {_row_sum('z * spread')}" if settings.smoothing else ""
        """The last results of a forward product."""
        if logits_type:
            self._extras += f", cast(z, {logits_type})"

    def _logit(self, product: str = "accum", bias: str = "bias") -> str:
        """Statements that give z."""
        value = f"({product} + {bias})" if self._has_bias else product
        value = value if self._settings.scale == 1 else f"{value} * scale"
        return f"z = {value}" if self._settings.cap is None else f"curve = tanh({value}); z = curve * cap"

    def _stored(self, value: str, curve: str = "curve") -> str:
        """A logit's gradient, taken through the cap but for constant factors."""
        slope = "" if self._settings.cap is None else f" * (1 - {curve} * {curve})"
        return f"cast(({value}){slope}, {self._type})"

    def _others(self) -> str:
        """Without the label, a sum keeps its digits however sure the prediction is."""
        return f"{self._logit()}; others = where(col_index() == label, -inf, z)"

    def own(self) -> str:
        """A pass over the labels' rows of the weight. Infinity would look like certainty, and hide an overflow."""
        logit = self._logit(_row_sum("x * take(weight, label[:, 0], 0)"), "take(bias, label, 0)")
        return f"{logit}; own = where(z == inf, nan, z)"

    def beginnings(self) -> str:
        """`own`, and the gradient of each token's loss. As a shift, infinity gives an ignored token zeros."""
        own = "where(counts, own, inf)" if self.may_overflow else "own"
        return f"{self.own()}; return {own}, where(counts, slope / divisor, 0)"

    def statistics(self) -> str:
        return f"{self._others()}; return logsumexp(others, dim=-1, keepdim=True){self._extras}"

    def exponentials(self) -> str:
        largest = ", max(others, dim=-1, keepdim=True)" if self.may_overflow else ""
        return f"""
            {self._others()}
            powers = exp(others - shift)
            return {self._stored("powers")}, {_row_sum("powers")}{largest}{self._extras}
        """

    def overflows(self) -> str:
        """A pass. Gives the rows whose exponentials must be made again, with -1 for the others, and their end."""
        return f"""
            again = where(largest[:, 0] - shift[:, 0] > {LARGEST_EXPONENT}, row, -1)
            return again, max(again, dim=0, keepdim=True) + 1
        """

    def exponentials_again(self) -> str:
        """A lone `put` skips the rows that it drops. Another kernel may round a logit above the largest."""
        return f"""
            {self._others()}
            powers = exp(minimum(others - largest, 0))
            put(stored, again, {self._stored("powers")}, 0)
        """

    def normalisation(self) -> str:
        """A pass. The logits' gradient is `factor` times the exponentials, once `entry` is in the label's place."""
        amended = """
            stays = again[:, None] < 0
            shift, sums = where(stays, shift, largest), where(stays, sums, maximum(sums_again, 1))
        """
        return f"""
            {amended if self.may_overflow else ""}
            power = exp(own - shift)
            share = where(soft == 0, 0, soft / (hard + soft))
            factor = gradient * (hard + soft) / (sums + power)
            entry = {self._stored("where(counts, share * power - (1 - share) * sums, 0)", "(own / cap)")}
            margin, total = shift - own + log(sums), shift + log(sums + power)
            return where(counts, margin, 0), where(counts, total, 0), where(counts, factor, 0), entry
        """

    def gradient_of_logits(self) -> str:
        """In the backward, where the statistics are known."""
        smoothed = " - spread" if self._settings.smoothing else ""
        return f"""
            {self._logit()}
            at_label = soft * sigmoid(-margin) - hard * sigmoid(margin)
            elsewhere = (hard + soft) * exp(minimum(z - total, 0))
            {self._stored(f"gradient * (where(col_index() == label, at_label, elsewhere){smoothed})")}
        """
