"""Which codecs each kind of input and head gets."""

from paceline.config import encoders, heads, inputs
from paceline.data.cells.dates import DateFormat
from paceline.data.cells.numbers import NumberFormat
from paceline.data.profile.table import ColumnProfile
from paceline.rows.column import Cells, Codec
from paceline.rows.heads.classes import CategoryLabels, MultiLabels, NumberLabels
from paceline.rows.heads.text import Titles
from paceline.rows.inputs.category import Categories
from paceline.rows.inputs.image import Images
from paceline.rows.inputs.ngrams import Bag
from paceline.rows.inputs.number import Dates, Numbers, Vectors
from paceline.rows.inputs.pretrained import Architecture, Subwords, pixel_statistics
from paceline.rows.inputs.words import Sentences, Words


def fit_input(settings: inputs.Input, cells: Cells, profile: ColumnProfile) -> list[Codec]:
    """`cells` are from training rows."""
    match settings:
        case inputs.TextInput() | inputs.DocumentInput():
            return _fit_text(settings.encoder, cells, settings.lowercase)
        case inputs.ImageInput(encoder=encoders.Pretrained(name=name)):
            return [Images.fit(cells, settings, pixel_statistics(name)), Architecture.fetch(name)]
        case inputs.ImageInput():
            return [Images.fit(cells, settings)]
        case inputs.NumberInput():
            return [Numbers.fit(cells, profile.number_format or NumberFormat())]
        case inputs.DateInput():
            return [Dates.fit(cells, profile.date_format or DateFormat())]
        case inputs.CategoryInput():
            return [Categories.fit(cells, settings.min_count)]
        case inputs.VectorInput():
            return [Vectors.fit(cells)]


def fit_head(settings: heads.Head, cells: Cells, profile: ColumnProfile, rows: int) -> Codec:
    match settings:
        case heads.CategoryHead():
            return CategoryLabels.fit(cells, profile, settings)
        case heads.MultilabelHead():
            return MultiLabels.fit(cells, profile, settings.separator, rows)
        case heads.NumberHead():
            return NumberLabels.fit(cells, profile.number_format or NumberFormat())
        case heads.TextHead():
            return Titles.fit(cells, settings)


def _fit_text(encoder: encoders.TextEncoder, cells: Cells, lowercase: bool) -> list[Codec]:
    match encoder:
        case encoders.Ngrams():
            return [Bag.fit(cells, encoder, lowercase)]
        case encoders.Lstm():
            return [Words.fit(cells, encoder, lowercase)]
        case encoders.Hybrid():
            return [Bag.fit(cells, encoder.ngrams, lowercase), Words.fit(cells, encoder.lstm, lowercase)]
        case encoders.Hierarchical():
            return [Sentences.fit_documents(cells, encoder, lowercase)]
        case encoders.Pretrained():
            return [Subwords.fetch(encoder), Architecture.fetch(encoder.name)]
        case encoders.Custom():
            return [Words.fit(cells, encoders.Lstm(min_count=2), lowercase)]
