"""Reads what the dynamic loader reads of an ELF file.

Symbols are looked up through the file's own hash table, so no export list is ever built.
"""

import array
import contextlib
import functools
import operator
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, NamedTuple

from fixenv.binaries.formats import BinaryError, format_of
from fixenv.binaries.reading import CORRUPT, MOST_SYMBOLS, Reader, names_at, read_once, size_of

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK = 1, 2, 3, 0x6474E551
_PF_X = 1
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 1, 4, 5, 6, 10
_DT_SONAME, _DT_RPATH, _DT_RUNPATH = 14, 15, 29
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
_DT_VERDEF, _DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NODEFLIB = 0x800
_STB_LOCAL, _STB_WEAK = 0, 2
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_HIDDEN = 0x8000
_FIRST_NAMED_VERSION = 2
_MOST_VERSION_ENTRIES = 20_000
_MOST_SEGMENTS = 256
_MOST_TABLE_ENTRIES = 1 << 22
_LONGEST_CHAIN = 4096
_MOST_HEADER_TEXT = 4 << 20
_LOWEST_BIT = b"\0\1" * 128

_MACHINES = {3: "x86", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86-64", 183: "aarch64"}


class Architecture(NamedTuple):
    machine: int
    is_64_bit: bool
    byte_order: str

    def __str__(self) -> str:
        return _MACHINES.get(self.machine, f"processor type {self.machine}")


class Import(NamedTuple):
    name: bytes
    hash: int
    version: str
    soname: str
    """The library that `version` is expected from."""


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int
    flags: int


@dataclass(frozen=True)
class _Reader(Reader):
    segments: tuple[_Segment, ...] = ()

    def offset_of(self, address: int) -> int:
        for segment in self.segments:
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                return address - segment.address + segment.offset
        raise BinaryError(CORRUPT)


class _HashTable(NamedTuple):
    buckets: Sequence[int]
    first_symbol: int
    chains: bytes
    bloom: Sequence[int]
    shift: int


class ElfFile:
    """The headers are read at once, and the symbols when they are first asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._found: dict[int, Import] = {}
        self._text_room = _MOST_HEADER_TEXT
        with open(path, "rb") as file:
            self.architecture = _read_architecture(file)
            reader = _Reader(file, size_of(file), self.architecture.byte_order)
            self._segments = _read_segments(reader, self.architecture.is_64_bit)
            reader = _Reader(file, reader.size, reader.order, self._segments)
            entries = _read_dynamic(reader, self.architecture.is_64_bit)
            self._tags = dict(entries)
            self.needed = tuple(self._text(reader, at) for tag, at in entries if tag == _DT_NEEDED)
            self.soname = self._tag_text(reader, _DT_SONAME) or ""
            self.runpath = self._tag_text(reader, _DT_RUNPATH)
            # The loader ignores RPATH in a file that has a RUNPATH.
            self.rpath = self._tag_text(reader, _DT_RPATH) if self.runpath is None else None
            self.skips_default_folders = bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB)
            self.interpreter = _read_interpreter(reader)
            self._defined = dict(self._read_defined_versions(reader))
            self._wanted = list(self._read_wanted_versions(reader))
        self.versions = frozenset(self._defined.values())
        self.wanted_versions = tuple(
            (soname, version) for _, soname, version, is_weak in self._wanted if not is_weak
        )

    @property
    def needs_executable_stack(self) -> bool:
        """On x86, a file that does not say is taken to need one."""
        stacks = [one.flags for one in self._segments if one.kind == _PT_GNU_STACK]
        return bool(stacks[-1] & _PF_X) if stacks else str(self.architecture).startswith("x86")

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        """The symbols without which it cannot load. Weak ones are left out."""
        symbols = self._symbols
        wanted = {index: (version, soname) for index, soname, version, _ in self._wanted}
        versions, plain = symbols.versions, ("", "")
        return tuple(
            [
                _import(name, wanted.get(versions[index] & ~_HIDDEN, plain) if versions else plain)
                for index, name in symbols.undefined
            ]
        )

    def defines(self, symbol: Import) -> bool:
        symbols = self._symbols
        for index in symbols.find(symbol.name, symbol.hash):
            entry = symbols.versions[index] if symbols.versions else 1
            number, is_hidden = entry & ~_HIDDEN, bool(entry & _HIDDEN)
            version = self._defined.get(number, "")
            if symbol.version:
                if version == symbol.version or not (version or is_hidden):
                    return True
            elif number <= _FIRST_NAMED_VERSION or not is_hidden:
                return True
        return False

    def lacking(self, symbols: Sequence[Import]) -> tuple[Import, ...]:
        """Those of `symbols` that it does not define. Most files ask for the same ones."""
        if self._found:
            symbols = [one for one in symbols if id(one) not in self._found]
        # Equal imports are one object, and identities are much quicker to compare.
        found = {id(one): one for one in self._symbols.possible(symbols) if self.defines(one)}
        self._found.update(found)
        return tuple([one for one in symbols if id(one) not in found] if found else symbols)

    def exports(self, name: str) -> bool:
        encoded = name.encode()
        return self.defines(Import(encoded, gnu_hash(encoded), "", ""))

    def mentions(self, text: bytes) -> bool:
        """Whether any symbol name holds `text`."""
        return text in self._symbols.strings

    def strings_among(self, wanted: tuple[bytes, ...]) -> set[bytes]:
        """Which of `wanted` its constant data holds."""
        with contextlib.suppress(OSError, BinaryError), open(self.path, "rb") as file:
            reader = _Reader(file, size_of(file), self.architecture.byte_order)
            return reader.strings_among(
                wanted, *_constant_data(reader, self.architecture.is_64_bit)
            )
        return set()

    @cached_property
    def _symbols(self) -> "_Symbols":
        # A file with unreadable tables offers and needs nothing. A probe shows what really happens.
        with contextlib.suppress(OSError, BinaryError, KeyError), open(self.path, "rb") as file:
            reader = _Reader(file, size_of(file), self.architecture.byte_order, self._segments)
            return _read_symbols(reader, self._tags, self.architecture)
        return _Symbols(self.architecture, b"", b"", b"", None)

    def _tag_text(self, reader: _Reader, tag: int) -> str | None:
        return self._text(reader, self._tags[tag]) if tag in self._tags else None

    def _text(self, reader: _Reader, index: int) -> str:
        text = reader.text(reader.offset_of(self._tags.get(_DT_STRTAB, -1)) + index)
        self._text_room -= len(text)
        if self._text_room < 0:
            raise BinaryError(CORRUPT)
        return os.fsdecode(text)

    def _read_defined_versions(self, reader: _Reader) -> Iterator[tuple[int, str]]:
        if _DT_VERDEF not in self._tags:
            return
        start = reader.offset_of(self._tags[_DT_VERDEF])
        for offset, (_, flags, index, _, _, first, _) in _linked(reader, "HHHHIII", start):
            if not flags & _VER_FLG_BASE:
                yield index, self._text(reader, reader.unpack("I", offset + first)[0])

    def _read_wanted_versions(self, reader: _Reader) -> Iterator[tuple[int, str, str, bool]]:
        if _DT_VERNEED not in self._tags:
            return
        start, seen = reader.offset_of(self._tags[_DT_VERNEED]), 0
        for offset, (_, _, file, first, _) in _linked(reader, "HHIII", start):
            soname = self._text(reader, file)
            for _, (_, flags, index, name, _) in _linked(reader, "IHHII", offset + first):
                if (seen := seen + 1) > _MOST_VERSION_ENTRIES:
                    raise BinaryError(CORRUPT)
                yield index, soname, self._text(reader, name), bool(flags & _VER_FLG_WEAK)


class _Symbols:
    def __init__(
        self,
        architecture: Architecture,
        strings: bytes,
        table: bytes,
        versions: bytes,
        hashes: _HashTable | None,
    ) -> None:
        order = architecture.byte_order
        self.strings = strings
        self._table = table
        self.versions = _numbers("H", versions, order)
        self._hashes = hashes
        # Name, binding and section: the other fields do not matter to a look-up.
        self._entry = struct.Struct(order + ("IBxH16x" if architecture.is_64_bit else "I8xBxH"))
        self._chains = _numbers("I", hashes.chains if hashes else b"", order)
        self.undefined = self._read_undefined()
        self._exports = {} if hashes else self._read_exports()

    def possible(self, symbols: Sequence[Import]) -> Sequence[Import]:
        """What passes the file's Bloom filter, which turns away nearly all that it lacks."""
        if not (self._hashes and self._hashes.bloom):
            return symbols
        bloom, shift, size = self._hashes.bloom, self._hashes.shift, len(self._hashes.bloom)
        return [
            one
            for one in symbols
            if (word := bloom[((hashed := one[1]) >> 6) % size]) >> (hashed & 63)
            & word >> (hashed >> shift & 63)
            & 1
        ]

    def find(self, name: bytes, hashed: int) -> list[int]:
        """The entries that define `name`: one for each of its versions."""
        if self._hashes is None:
            return self._exports.get(name, [])
        buckets, first, chains = self._hashes.buckets, self._hashes.first_symbol, self._chains
        index, found = buckets[hashed % len(buckets)], []
        while index and index >= first:
            link = chains[index - first]
            if link | 1 == hashed | 1:
                at, info, section = self._entry.unpack_from(self._table, index * self._entry.size)
                is_defined = section and info >> 4 != _STB_LOCAL
                if is_defined and self.strings.startswith(name + b"\0", at):
                    found.append(index)
            index = 0 if link & 1 else index + 1
        return found

    def _read_undefined(self) -> list[tuple[int, bytes]]:
        # A GNU hash table sorts the undefined symbols before all that it lists.
        end = self._hashes.first_symbol * self._entry.size if self._hashes else None
        places = {
            index: name
            for index, (name, info, section) in enumerate(
                self._entry.iter_unpack(self._table[:end])
            )
            if name and not section and info >> 4 not in (_STB_LOCAL, _STB_WEAK)
        }
        if len(places) > MOST_SYMBOLS:
            raise BinaryError(CORRUPT)
        return list(zip(places, names_at(self.strings, places.values()), strict=True))

    def _read_exports(self) -> dict[bytes, list[int]]:
        places = {
            index: name
            for index, (name, info, section) in enumerate(self._entry.iter_unpack(self._table))
            if section and info >> 4 != _STB_LOCAL
        }
        exports: dict[bytes, list[int]] = {}
        for index, name in zip(places, names_at(self.strings, places.values()), strict=True):
            exports.setdefault(name, []).append(index)
        return exports


read_elf = read_once(ElfFile)


def _numbers(kind: str, content: bytes, order: str) -> "array.array[int]":
    numbers = array.array(kind, content)
    if (order == "<") != (sys.byteorder == "little"):
        numbers.byteswap()
    return numbers


@functools.cache
def _import(name: bytes, origin: tuple[str, str]) -> Import:
    return Import(name, gnu_hash(name), *origin)


def gnu_hash(name: bytes) -> int:
    """h = h * 33 + byte, as one sum of products, which keeps the loop out of Python."""
    powers = _powers_of_33(len(name).bit_length())
    total: int = sum(map(operator.mul, reversed(name), powers))
    return (total + 5381 * powers[len(name)]) & 0xFFFFFFFF


@functools.cache
def _powers_of_33(bits: int) -> list[int]:
    return [pow(33, exponent, 1 << 32) for exponent in range(1 << bits)]


def _read_architecture(file: BinaryIO) -> Architecture:
    start = file.read(20)
    if not start.startswith(b"\x7fELF"):
        if platform := format_of(start):
            raise BinaryError(f"it is built for {platform}", is_foreign=True)
        raise BinaryError("it is not a shared library" if start else "it is empty")
    if len(start) < 20:
        raise BinaryError("it is cut short")
    order = ">" if start[5] == 2 else "<"
    return Architecture(struct.unpack_from(order + "H", start, 18)[0], start[4] == 2, order)


def _read_segments(reader: _Reader, is_64_bit: bool) -> tuple[_Segment, ...]:
    table, size, number = reader.unpack("32xQ14xHH" if is_64_bit else "28xI10xHH", 0)
    if number > _MOST_SEGMENTS:
        raise BinaryError(CORRUPT)

    def segment(at: int) -> _Segment:
        if not is_64_bit:
            return _Segment(*reader.unpack("III4xI4xI", at))
        kind, flags, offset, address, length = reader.unpack("IIQQ8xQ", at)
        return _Segment(kind, offset, address, length, flags)

    segments = tuple(segment(table + n * size) for n in range(number))
    if any(one.kind == _PT_LOAD and one.offset + one.size > reader.size for one in segments):
        raise BinaryError("it is cut short")
    return segments


def _constant_data(reader: _Reader, is_64_bit: bool) -> tuple[int, int]:
    """The offset and size of .rodata, or of the whole file if it has no sections."""
    table, size, number, names = reader.unpack("40xQ10xHHH" if is_64_bit else "32xI10xHHH", 0)
    layout = "I20xQQ" if is_64_bit else "I12xII"
    sections = [
        reader.unpack(layout, table + n * size) for n in range(number if names < number else 0)
    ]
    for name, offset, length in sections:
        at = sections[names][1] + name
        if at + 8 <= reader.size and reader.read(at, 8) == b".rodata\0":
            return offset, length
    return 0, reader.size


def _read_dynamic(reader: _Reader, is_64_bit: bool) -> list[tuple[int, int]]:
    entry = struct.Struct(reader.order + ("QQ" if is_64_bit else "II"))
    entries = []
    for segment in [one for one in reader.segments if one.kind == _PT_DYNAMIC][:1]:
        length = min(segment.size, 1 << 16) // entry.size * entry.size
        for tag, value in entry.iter_unpack(reader.read(segment.offset, length)):
            if not tag:
                break
            entries.append((tag, value))
    return entries


def _read_interpreter(reader: _Reader) -> str:
    for segment in reader.segments:
        if segment.kind == _PT_INTERP:
            text = reader.read(segment.offset, min(segment.size, 4096))
            return os.fsdecode(text.partition(b"\0")[0])
    return ""


def _linked(reader: _Reader, layout: str, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Walk a list in which each entry ends with the distance to the next."""
    for _ in range(_MOST_VERSION_ENTRIES):
        fields = reader.unpack(layout, offset)
        yield offset, fields
        if not fields[-1]:
            return
        offset += fields[-1]
    raise BinaryError(CORRUPT)


def _read_symbols(reader: _Reader, tags: dict[int, int], architecture: Architecture) -> _Symbols:
    entry_size = 24 if architecture.is_64_bit else 16
    hashes = _read_hash_table(reader, tags, architecture) if _DT_GNU_HASH in tags else None
    if hashes:
        number = hashes.first_symbol + len(hashes.chains) // 4
    elif _DT_HASH in tags:
        number = reader.unpack("II", reader.offset_of(tags[_DT_HASH]))[1]
    else:
        # With nothing exported, no table gives the count. Linkers put the strings right behind.
        number = (tags[_DT_STRTAB] - tags[_DT_SYMTAB]) // entry_size
    if number > _MOST_TABLE_ENTRIES:
        raise BinaryError(CORRUPT)

    def table(tag: int, length: int) -> bytes:
        return reader.read(reader.offset_of(tags[tag]), length)

    strings, symbols = table(_DT_STRTAB, tags[_DT_STRSZ]), table(_DT_SYMTAB, number * entry_size)
    versions = table(_DT_VERSYM, number * 2) if _DT_VERSYM in tags else b""
    return _Symbols(architecture, strings, symbols, versions, hashes)


def _read_hash_table(
    reader: _Reader, tags: dict[int, int], architecture: Architecture
) -> _HashTable | None:
    start = reader.offset_of(tags[_DT_GNU_HASH])
    bucket_count, first, filter_words, shift = reader.unpack("IIII", start)
    if max(bucket_count, filter_words) > _MOST_TABLE_ENTRIES:
        raise BinaryError(CORRUPT)
    # Only the common kind of filter is worth using.
    bloom = _numbers(
        "Q", reader.read(start + 16, 8 * filter_words * architecture.is_64_bit), reader.order
    )
    start += 16 + filter_words * (8 if architecture.is_64_bit else 4)
    buckets = _numbers("I", reader.read(start, 4 * bucket_count), reader.order)
    start += 4 * bucket_count
    last = max(buckets, default=0)
    if not last or last < first:
        return None
    if last > _MOST_TABLE_ENTRIES:
        raise BinaryError(CORRUPT)
    length = 4 * (last - first)
    chains = reader.read(start, min(length + 4 * _LONGEST_CHAIN, reader.size - start))
    # The lowest bit of an entry ends its chain. The table ends with the last bucket's chain.
    ends = chains[0 if reader.order == "<" else 3 : len(chains) // 4 * 4 : 4].translate(_LOWEST_BIT)
    number = ends.find(1, last - first) + 1
    if not number or bytes(_LONGEST_CHAIN) in ends[:number]:
        raise BinaryError(CORRUPT)
    return _HashTable(buckets, first, chains[: 4 * number], bloom, shift & 31)
