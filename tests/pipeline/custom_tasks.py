"""Built-in tasks with a replaced proposer, run through the pipeline."""

from dpe_cli.imaging.image import Image
from dpe_cli.models.inference import IDENTITY_TRANSFORMS, SELF_ENSEMBLE_TRANSFORMS
from dpe_cli.pipeline.restore import restore
from dpe_cli.pipeline.settings import RestoreSettings
from dpe_cli.tasks.inpaint.task import InpaintTask


def run_task(task, pixels, options, limits=None, **settings):
    """Restore `pixels`, with the keywords as `RestoreSettings`."""
    return restore(task, Image(pixels), options, RestoreSettings(**settings), limits=limits)


def create_task_with_proposer(task_type, replace_proposer):
    """Return a task that uses `replace_proposer(proposer, model)` in place of its own proposer."""

    class CustomTask(task_type):
        def build_problem(self, analysis, y, tile):
            problem = super().build_problem(analysis, y, tile)
            create_proposer = problem.create_proposer
            problem.create_proposer = lambda model, allow_self_ensemble: replace_proposer(
                create_proposer(model, allow_self_ensemble), model
            )
            return problem

    return CustomTask()


def create_task_with_limits(task_type, limits):
    """Return a task whose network runs under the `InferenceLimits`."""
    transforms = SELF_ENSEMBLE_TRANSFORMS if task_type is InpaintTask else IDENTITY_TRANSFORMS
    return create_task_with_proposer(
        task_type,
        lambda proposer, model: type(proposer)(model, proposer.encoder, transforms, limits),
    )


class FilteredProposer:
    """Delegates to `proposer`, and replaces each z with `filter_proposal(z)`."""

    def __init__(self, proposer, filter_proposal):
        self.stage_count, self.compute_eta = proposer.stage_count, proposer.compute_eta
        self._propose, self._filter_proposal = proposer.propose, filter_proposal

    def propose(self, *arguments):
        proposal = self._propose(*arguments)
        return proposal._replace(value=self._filter_proposal(proposal.value))


def create_task_with_filter(task_type, filter_proposal):
    """Return a task whose proposer is a `FilteredProposer`."""
    return create_task_with_proposer(
        task_type, lambda proposer, _: FilteredProposer(proposer, filter_proposal)
    )
