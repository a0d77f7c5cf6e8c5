from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from nightring.cli.common import backend_option, echo, json_option, print_json, say, site_option
from nightring.cli.host import host_option

_cuda = click.option(
    "--cuda", "cudas", multiple=True, metavar="V", help="Only this CUDA version, such as 12.4.1."
)
_matrix = click.option(
    "--matrix",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A matrix file to use in place of the bundled one.",
)
_out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="dist",
    metavar="DIR",
    help="Where builds are kept.  [default: ./dist]",
)


@click.group("image")
def command() -> None:
    """Import the images that jobs run in, or build and release your own.

    Most sites need only `import`, and a run does that by itself.
    """


def _print(results: Sequence[Mapping[str, object]], as_json: bool, line: str) -> None:
    """Each as `line`; then exit with 1 if one failed."""
    for result in results:
        if result["error"]:
            say(f"Failed: {': '.join(map(str, result.values()))}")
        elif not as_json:
            echo(line.format_map(result))
    if as_json:
        print_json(results)
    raise click.exceptions.Exit(int(any(result["error"] for result in results)))


@command.command("import")
@click.argument("names", nargs=-1, metavar="[IMAGE]...")
@site_option
@backend_option
@json_option
@host_option
def import_(names: tuple[str, ...], site_file: Path | None, backend: str, as_json: bool) -> None:
    """Bring images into the shared cache, unless their present content is there already.

    IMAGE is a registry's image, a file, or `jax` or `nccl` for the site's image of that tool.
    The default is both of those. Copies that no run has needed for `keep_images` are removed.

    \b
    Example:
      nightring image import ghcr.io/nvidia/jax:jax
    """
    from nightring.suites.load import load_site
    from nightring.workflows.images import import_images

    _print(import_images(names, load_site(site_file), backend, say), as_json, "{path}")


@command.command()
@_cuda
@click.option(
    "--arch",
    type=click.Choice(["amd64", "arm64", "all"]),
    help="Another than this machine's needs QEMU's binfmt handler.  [default: this machine's]",
)
@click.option(
    "--only",
    type=click.Choice(["archive", "nccl", "jax"]),
    multiple=True,
    help="Only the archive of programs, or the .sqsh for nccl-tests or for JAX.",
)
@click.option(
    "--engine", type=click.Choice(["docker", "podman", "buildah"]), help="[default: one that works]"
)
@click.option("--list", "listing", is_flag=True, help="List the matrix; build nothing.")
@_matrix
@_out
@json_option
def build(
    cudas: tuple[str, ...],
    arch: str | None,
    only: tuple[str, ...],
    engine: str | None,
    listing: bool,
    matrix: Path | None,
    out: Path,
    as_json: bool,
) -> None:
    """Build nccl-tests-perf.tar.gz, nccl.sqsh and jax.sqsh for each entry of the matrix.

    Downloads the base images and NVIDIA's nccl-tests. Needs docker, podman or buildah, and
    mksquashfs for the images, but no GPU. Exits 1 if any part failed.

    \b
    Example:
      nightring image build --cuda 12.4.1 --only archive
    """
    from nightring.containers.build.matrix import select, this_arch
    from nightring.workflows.images import build_images

    every = arch == "all" or (listing and not arch)
    chosen = select(matrix, cudas, [] if every else [arch or this_arch()])
    if listing:
        rows = [{"arch": a, **e.model_dump(exclude={"arch"}), "error": None} for e, a in chosen]
        _print(rows, as_json, "CUDA {cuda}  {arch}  nccl-tests {nccl_tests}  {base_image}")
    else:
        _print(build_images(chosen, only, engine, out, say), as_json, "{file}")


@command.command()
@_cuda
@click.option(
    "--repo", envvar="GH_REPO", metavar="OWNER/NAME", help="[default: this folder's repository]"
)
@click.option("--replace", is_flag=True, help="Overwrite files that are published already.")
@click.option(
    "--dry-run", is_flag=True, help="Check the files and show the commands; call nothing."
)
@_matrix
@_out
@json_option
def release(
    cudas: tuple[str, ...],
    repo: str | None,
    replace: bool,
    dry_run: bool,
    matrix: Path | None,
    out: Path,
    as_json: bool,
) -> None:
    """Publish the archives that were built, as the GitHub releases nccl_tests_<cuda>.

    Needs `gh`, logged in or given GH_TOKEN. Safe to repeat: only what is missing is sent.

    \b
    Example:
      nightring image release --repo me/nccl-builds --dry-run
    """
    from nightring.containers.build.matrix import select
    from nightring.workflows.images import release_images

    results = release_images(select(matrix, cudas, []), out, repo, replace, dry_run, say)
    _print(results, as_json, "{tag}: {done}")
