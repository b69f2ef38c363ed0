"""The SAPO paper's recipe: peers' episodes are trained on exactly as the node's own."""

from swarmnode.recipes import Recipe, clipped_loss, group_advantages, select_all

recipe = Recipe(select=select_all, advantages=group_advantages, loss=clipped_loss, external=4)
