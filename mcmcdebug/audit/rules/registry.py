"""The rules, in the order that they are tried. The first that gives a pass or a proof is used."""

from mcmcdebug.audit.rules import balance, direct, matrix, odds, one_way, random_order, slices, steps

RULES = (
    direct.RULE,
    random_order.RULE,
    *steps.RULES,
    slices.RULE,
    odds.RULE,
    balance.RULE,
    matrix.RULE,
    one_way.RULE,
)
