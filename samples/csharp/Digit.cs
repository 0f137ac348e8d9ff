using System.IO.Compression;

namespace Digits;

/// <summary>An 8x8 image of a handwritten digit.</summary>
internal sealed record Digit(float[] Pixels, long Label)
{
    /// <summary>Reads scikit-learn's digits.csv.gz. Every fifth image is held out from training.</summary>
    public static Digit[] Read(string path, bool heldOut)
    {
        using var reader = new StreamReader(new GZipStream(File.OpenRead(path), CompressionMode.Decompress));
        return
        [
            .. reader.ReadToEnd().Split('\n', StringSplitOptions.RemoveEmptyEntries)
                .Where((_, index) => index % 5 == 0 == heldOut)
                .Select(line => Array.ConvertAll(line.Split(','), int.Parse))
                .Select(row => new Digit([.. row[..64].Select(pixel => pixel / 16f)], row[64])),
        ];
    }
}
