"""What a warm start does about the classes that its rows lack."""

from dataclasses import replace

from paceline import notices
from paceline.config.transfer import StartFrom
from paceline.errors import counted, quoted
from paceline.rows.layout import Layout
from paceline.run.saved import SavedModel


def with_earlier_classes(layout: Layout, settings: StartFrom | None, source: SavedModel | None) -> Layout:
    if not (settings and source):
        return layout
    heads = dict(layout.heads)
    for name, before in Layout.from_files(source.files).heads.items():
        if name not in heads or not heads[name].class_names():
            continue
        lost = [label for label in before.class_names() if heads[name].id_of(label) < 0]
        if lost and settings.keep_classes:
            heads[name] = heads[name].with_classes(lost)
        elif lost:
            notices.warn(
                f'"{name}" loses {counted(len(lost), "class", "classes")} of {source.location} that the '
                f"new rows lack: {quoted(lost, 20)}. To keep them, set start_from.keep_classes=true, and add "
                "rows of theirs so that they are not forgotten."
            )
    return replace(layout, heads=heads)
