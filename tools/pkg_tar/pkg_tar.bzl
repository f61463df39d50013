"""A reproducible tar.gz, with the attribute names of rules_pkg's pkg_tar."""

def _remap(path, prefixes):
    for old, new in prefixes.items():
        if path.startswith(old):
            return new + path.removeprefix(old)
    return path

def _pkg_tar(ctx):
    placed = [(_remap(file.short_path, ctx.attr.remap_paths), file) for file in ctx.files.srcs]
    for target, name in ctx.attr.files.items():
        placed += [(name, file) for file in target[DefaultInfo].files.to_list()]

    args = ctx.actions.args()
    args.add("-out", ctx.outputs.out)
    args.add("-package_dir", ctx.attr.package_dir)
    args.add("-checksums", ctx.attr.checksums)
    args.add_all(["%s=%s=%s" % (name, ctx.attr.modes.get(name, ctx.attr.mode), file.path) for name, file in placed])
    ctx.actions.run(
        executable = ctx.executable._packer,
        arguments = [args],
        inputs = [file for _, file in placed],
        outputs = [ctx.outputs.out],
        mnemonic = "PackageTar",
    )
    return [DefaultInfo(files = depset([ctx.outputs.out]))]

pkg_tar = rule(
    _pkg_tar,
    doc = "Sorted entries, fixed times, owner 0:0 and explicit modes.",
    attrs = {
        "srcs": attr.label_list(allow_files = True, doc = "Files that keep their path in the repository."),
        "remap_paths": attr.string_dict(doc = "Prefixes of those paths, and what replaces each."),
        "files": attr.label_keyed_string_dict(allow_files = True, doc = "Files, and the path of each."),
        "package_dir": attr.string(doc = "The folder that holds every entry."),
        "mode": attr.string(default = "0644"),
        "modes": attr.string_dict(doc = "Other modes, by path."),
        "checksums": attr.string(doc = "Not in rules_pkg: adds a list of this name for sha256sum -c."),
        "out": attr.output(mandatory = True),
        "_packer": attr.label(default = "//tools/pkg_tar", executable = True, cfg = "exec"),
    },
)
