"""Members that may come in any order."""

from functools import cache

from webgguf.grammar.rules import MAX_RULES, NOTHING, Node, Rules, alt, optional, repeat, seq

FEW_MEMBERS = 5  # to have each just once takes a rule for every set of them
SPARE_RULES = MAX_RULES // 10  # the most that a grammar may have already, for those to be worth adding


def in_any_order(required: list[Node], spare: list[Node], other: Node, separator: Node, rules: Rules) -> Node:
    """At least one member. `other` may come any number of times.

    Of many members, the required keep their order, and the rest may stand anywhere, and more than once.
    """
    if other == NOTHING and len(required + spare) <= FEW_MEMBERS and len(rules.bodies) <= SPARE_RULES:
        return _each_once([rules.share(member) for member in required + spare], len(required), separator, rules)
    one, most = rules.share(alt(*spare, other)), len(spare) if other == NOTHING else None
    more = rules.share(repeat(seq(separator, one), 0, most))
    if not required:
        return seq(one, more)
    later = (seq(separator, member, more) for member in required[1:])
    return seq(repeat(seq(one, separator), 0, most), required[0], more, *later)


def _each_once(members: list[Node], required: int, separator: Node, rules: Rules) -> Node:
    """The first so many members are required."""

    @cache
    def some_of(left: tuple[int, ...]) -> Node:
        options = []
        for first in left:
            rest = tuple(index for index in left if index != first)
            more = seq(separator, some_of(rest))
            options.append(seq(members[first], more if rest and rest[0] < required else optional(more)))
        return rules.share(alt(*options))

    return some_of(tuple(range(len(members))))
