"""Made-up Waymo scenarios, encoded field by field from the format's description and not by the reader's schema."""

import struct

import google_crc32c
import numpy as np

VEHICLE, PEDESTRIAN = 1, 2


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def number(field, value):
    return varint(field << 3) + varint(value)


def double(field, value):
    return varint(field << 3 | 1) + struct.pack("<d", value)


def single(field, value):
    return varint(field << 3 | 5) + struct.pack("<f", value)


def nested(field, *parts):
    return varint(field << 3 | 2) + varint(len(data := b"".join(parts))) + data


def point(field, xyz):
    return nested(field, *(double(axis, value) for axis, value in enumerate(xyz, 1) if value))


def line(field, start, end):
    count = int(np.linalg.norm(np.subtract(end, start)) / 2) + 1
    return b"".join(point(field, xyz) for xyz in np.linspace(start, end, count))


def _listed(steps):
    return range(steps) if isinstance(steps, int) else steps


def track(track_id, start, velocity, steps=198, kind=VEHICLE, valid=lambda step: True):
    """A box on the ground at `start`, at a steady velocity. `steps` is their number, or a list of them."""
    size, heading = (
        (4.5, 2.0, 1.6) if kind == VEHICLE else (0.7, 0.7, 1.6),
        np.arctan2(velocity[1], velocity[0]),
    )
    states = []
    for step in _listed(steps):
        center = np.add(start, np.multiply(velocity, step / 10)) + np.array([0, 0, size[2] / 2])
        values = [double(field, value) for field, value in enumerate(center, 2)]
        values += [single(field, value) for field, value in enumerate([*size, heading, *velocity[:2]], 5)]
        states.append(nested(3, *values, number(11, int(valid(step)))))
    return nested(2, number(1, track_id), number(2, kind), *states)


def lane(lane_id, start, end, *more, exits=(), mph=25.0, kind=2):
    links = (number(10, exit_id) for exit_id in exits)
    return nested(
        8, number(1, lane_id), nested(3, double(1, mph), number(2, kind), line(8, start, end), *links, *more)
    )


def marking(feature_id, start, end, field=4):
    return nested(8, number(1, feature_id), nested(field, number(1, 1), line(2, start, end)))


def edge(feature_id, start, end):
    return marking(feature_id, start, end, 5)


def scenario(name, tracks, features=(), signals=(), steps=198):
    """The last track is the recording car's."""
    times = (double(1, step / 10) for step in _listed(steps))
    return b"".join(
        [*times, *tracks, nested(5, name.encode()), number(6, len(tracks) - 1), *signals, *features]
    )


def street(y=0.0):
    """Eastwards along `y`: lanes 1 and 2 in a row, a painted line 1.5 m to the left, and edges 5 m to each side."""
    along_line = nested(13, number(1, 0), number(2, 60), number(3, 10))
    return [
        lane(1, (-20, y, 0), (100, y, 0), along_line, exits=[2]),
        lane(2, (100, y, 0), (260, y, 0), mph=0.0),
        marking(10, (-20, y + 1.5, 0), (260, y + 1.5, 0)),
        edge(11, (-20, y - 5, 0), (260, y - 5, 0)),
        edge(12, (260, y + 5, 0), (-20, y + 5, 0)),
    ]


def drive(name, y=0.0, steps=198, first=0, tracks=(), features=(), signals=()):
    """The recording car drives along the street at 8 m/s. This is the window that starts at its step `first`."""
    car = track(99, (0.8 * first, y, 0), (8, 0, 0), steps)
    return scenario(name, [*tracks, car], [*street(y), *features], signals, steps)


def framed(data):
    def with_checksum(part):
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return with_checksum(struct.pack("<Q", len(data))) + with_checksum(data)


def write_shard(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(framed, records)))
    return path


def write_drives(folder, count, steps=198):
    """Each on a street of its own."""
    records = (
        drive(f"{folder.name}-{index}", 20.0 * index + len(folder.name), steps) for index in range(count)
    )
    return write_shard(folder / "made-up.tfrecord-00000-of-00001", records)
